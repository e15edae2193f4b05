"""A binary column's values, left where the store put them, so that each is copied once: into its batch."""

from typing import Any

import numpy as np
import pyarrow as pa

from spark_ml_data.loader.layout import Form, Leaf


def is_blob(leaf: Leaf) -> bool:
    return leaf.form is Form.OBJECT and not leaf.path and leaf.type == pa.binary()


class Blobs:
    """For each row, the buffer that has its value, and the value's bounds in it."""

    def __init__(self, rows: int) -> None:
        # Once glibc has freed a block this large, it keeps twice as much instead of returning each spent batch to the
        # system, and then faulting in the next one a page at a time. The block itself is never touched.
        np.empty(31 << 20, np.uint8)
        self._buffers = np.empty(rows, object)
        self._bounds = np.zeros((rows, 2), np.int32)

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
                self._bounds[first : first + rows, 0] = bounds[:-1][at]
                self._bounds[first : first + rows, 1] = bounds[1:][at]
            buffers = self._buffers[first : first + rows]
            buffers.fill(memoryview(data or b""))
            if chunk.null_count:
                buffers[chunk.is_null().to_numpy(zero_copy_only=False)] = None
            first += rows

    def view(self, position: int) -> memoryview | None:
        buffer, (start, stop) = self._buffers[position], self._bounds[position].tolist()
        return None if buffer is None else buffer[start:stop]

    def views(self, positions: np.ndarray) -> list[memoryview | None]:
        places = zip(self._buffers[positions].tolist(), self._bounds[positions].tolist(), strict=True)
        return [None if buffer is None else buffer[start:stop] for buffer, (start, stop) in places]

    def release(self, rows: slice) -> None:
        self._buffers[rows] = None

    def take(self, positions: np.ndarray) -> list[bytes | None]:
        return [None if view is None else view.tobytes() for view in self.views(positions)]
