"""How a loader fetches its rows, and the form in which it holds each leaf."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spark_ml_data.loader.blobs import is_blob
from spark_ml_data.loader.layout import Form, Layout, Leaf, host_dtype
from spark_ml_data.loader.stats import Meter
from spark_ml_data.loader.target import Memory
from spark_ml_data.stores.base import Store

Read = Callable[[int, int, int], pa.Table]
"""Rows [start, stop) of a block, with the layout's columns."""

# Beside rows this large, a Python object for each text and cell costs less than Arrow's calls do.
LISTED_BYTES = 8 << 10


class Matrix(NamedTuple):
    """Scalars of one dtype share a row-major matrix, so a shuffled row costs one cache miss, not one a column."""

    dtype: np.dtype
    keys: list[str]


def matrices(layout: Layout) -> dict[str, Matrix]:
    """Each is named for its first key, so what `dtypes` says of that key holds for all of it."""
    keys: dict[str, list[str]] = defaultdict(list)
    for leaf in layout.leaves:
        if leaf.form is Form.NUMBER:
            keys[layout.dtypes.get(leaf.key) or str(leaf.dtype)].append(leaf.key)
        if leaf.form in (Form.NUMBER, Form.TENSOR) and leaf.nullable:
            keys["bool"].append(leaf.present_key)
    return {names[0]: Matrix(host_dtype(dtype), names) for dtype, names in keys.items()}


@dataclass(frozen=True)
class Holder:
    """What all of a loader's held rows have in common."""

    store: Store
    read: Read
    layout: Layout
    memory: Memory
    meter: Meter
    may_list: bool
    """Whether `Store.lists` may go around `read`."""

    @cached_property
    def texts(self) -> list[Leaf]:
        """The leaves that are held as Python's own strings."""
        leaves = self.layout.leaves if self._has_large_rows else []
        return [leaf for leaf in leaves if leaf.form is Form.OBJECT and leaf.type == pa.string()]

    @cached_property
    def blobs(self) -> list[Leaf]:
        return list(filter(is_blob, self.layout.leaves))

    @cached_property
    def in_arrow(self) -> list[Leaf]:
        others = {leaf.key for leaf in (*self.texts, *self.blobs)}
        lists = (leaf for leaf in self.layout.leaves if leaf.form in (Form.RAGGED, Form.OBJECT))
        return [leaf for leaf in lists if leaf.key not in others]

    @cached_property
    def matrices(self) -> dict[str, Matrix]:
        return matrices(self.layout)

    @cached_property
    def _has_large_rows(self) -> bool:
        return bool(self.store.blocks.nbytes.sum() >= LISTED_BYTES * self.store.blocks.rows.sum())

    @cached_property
    def _listable(self) -> dict[str, Leaf]:
        # Other bytes have no checksum, so a file that changed under its map could be misread.
        leaves = (
            [*self.layout.pixels, *self.texts] if self.may_list and self.layout.pixels and self._has_large_rows else []
        )
        return {leaf.column: leaf for leaf in leaves if not leaf.path}

    def fetch(self, block: int, start: int, stop: int) -> tuple[dict[str, list[Any]], pa.Table | None]:
        """These rows' columns: some as lists, and a table of any others."""
        if not self._listable:
            return {}, self.read(block, start, stop)
        began = time.perf_counter()
        found = self.store.lists(block, start, stop, list(self._listable))
        # Reading a null that should not be there raises the error.
        lists = {name: rows for name, rows in found.items() if self._listable[name].nullable or None not in rows}
        rest = [name for name in self.layout.columns if name not in lists]
        table = self.store.lend(block, start, stop, rest) if rest else None
        nbytes = sum([len(value) for rows in lists.values() for value in rows if value is not None])
        nbytes += table.nbytes if table is not None else 0
        self.meter.add(blocks_read=1, bytes_read=nbytes, read_seconds=time.perf_counter() - began)
        return lists, table
