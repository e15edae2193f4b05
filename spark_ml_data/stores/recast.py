"""A store with another's blocks, some of whose columns it gives in another form."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spark_ml_data.stores.base import Store


class Recast(Store):
    """A subclass sets `schema`, and changes values in `read`. Columns that it keeps take the parent's fast paths."""

    def __init__(self, parent: Store) -> None:
        self._parent = parent
        self.url, self.sources, self.source_column = parent.url, parent.sources, parent.source_column
        self.blocks, self.fingerprint = parent.blocks, parent.fingerprint
        self.concurrent_reads = parent.concurrent_reads

    def _keeps(self, name: str) -> bool:
        return True

    def _keeps_all(self, columns: Sequence[str]) -> bool:
        return all(map(self._keeps, columns))

    def read(self, block: int, start: int, stop: int, columns: Sequence[str]) -> pa.Table:
        return self._parent.read(block, start, stop, columns)

    def lend(self, block: int, start: int, stop: int, columns: Sequence[str]) -> pa.Table:
        return (self._parent.lend if self._keeps_all(columns) else self.read)(block, start, stop, columns)

    def lists(self, block: int, start: int, stop: int, columns: Sequence[str]) -> dict[str, list[Any]]:
        return self._parent.lists(block, start, stop, list(filter(self._keeps, columns)))

    def scan(self, blocks: NDArray[np.int64], columns: Sequence[str]) -> Iterator[pa.Table]:
        return (self._parent.scan if self._keeps_all(columns) else super().scan)(blocks, columns)

    def may_match(self, predicate: pc.Expression, columns: Sequence[str]) -> NDArray[np.bool_]:
        return (self._parent.may_match if self._keeps_all(columns) else super().may_match)(predicate, columns)

    def describe(self, block: int) -> str:
        return self._parent.describe(block)

    def stamp(self) -> str:
        return self._parent.stamp()
