"""A binary column's values, left where the store put them, so that each is copied once: into its batch."""

from array import array
from typing import Any

import numpy as np
import pyarrow as pa

from spark_ml_data.loader.layout import Form, Leaf


def is_blob(leaf: Leaf) -> bool:
    return leaf.form is Form.OBJECT and not leaf.path and leaf.type == pa.binary()


class Blobs:
    """For each row, the buffer that has its value, and the value's bounds in it."""

    def __init__(self, rows: int) -> None:
        self._buffers: list[memoryview | None] = [None] * rows
        # Unlike NumPy's, these arrays are quick to index one at a time.
        self._starts, self._stops = array("i", [0]) * rows, array("i", [2**31 - 1]) * rows

    def put_views(self, first: int, views: list[memoryview | None]) -> None:
        self._buffers[first : first + len(views)] = views

    def put(self, first: int, column: pa.ChunkedArray) -> None:
        for chunk in filter(len, column.chunks):
            rows, is_encoded = len(chunk), pa.types.is_dictionary(chunk.type)
            values = chunk.dictionary if is_encoded else chunk
            _, offsets, data = values.buffers()
            if chunk.null_count < rows:
                bounds = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
                at: Any = slice(None)
                if is_encoded:
                    at = (chunk.indices.fill_null(0) if chunk.null_count else chunk.indices).to_numpy()
                np.asarray(self._starts)[first : first + rows] = bounds[:-1][at]
                np.asarray(self._stops)[first : first + rows] = bounds[1:][at]
            buffer = memoryview(data or b"").cast("B")
            if chunk.null_count:
                self.put_views(first, [buffer if valid else None for valid in chunk.is_valid().to_pylist()])
            else:
                self.put_views(first, [buffer] * rows)
            first += rows

    def view(self, position: int) -> memoryview | None:
        buffer = self._buffers[position]
        return None if buffer is None else buffer[self._starts[position] : self._stops[position]]

    def copy(self, position: int) -> bytes | None:
        buffer = self._buffers[position]
        return None if buffer is None else buffer[self._starts[position] : self._stops[position]].tobytes()

    def release(self, first: int, last: int) -> None:
        self.put_views(first, [None] * (last - first))
