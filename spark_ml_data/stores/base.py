"""The one interface behind which all rows live."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from spark_ml_data.stores.census import Census


@dataclass(frozen=True, eq=False)
class Blocks:
    """A store's blocks in stored order, one array element each. No block is empty, and each is of one source."""

    rows: NDArray[np.int64]
    nbytes: NDArray[np.int64]
    """Of all columns once read, with cells still encoded."""
    source: NDArray[np.int64]
    """An index into `Store.sources`."""

    def __len__(self) -> int:
        return len(self.rows)


class Store(ABC):
    """A list of blocks in a stable order. It is picklable, holds no rows, and may be read from many threads."""

    url: str
    schema: pa.Schema
    """A column is not nullable only where metadata proves that it has no null. Kinds are in `field_of(column)`."""
    sources: tuple[str, ...]
    blocks: Blocks
    fingerprint: str
    """Changes when the rows or their order do."""
    source_column: str | None = None
    """The column that holds each row's source, if there is one."""
    concurrent_reads: int = 2
    """How many threads it takes to keep this store busy."""
    splits: int = 0
    """How many times `split` has cut these rows, so that the next cut hashes them anew."""
    version: int | None = None
    """The version of the Delta table that the rows are from."""
    census: Census = MappingProxyType({})
    """What writers counted of exactly these rows."""

    @abstractmethod
    def read(self, block: int, start: int, stop: int, columns: Sequence[str]) -> pa.Table:
        """Rows [start, stop) of a block, with these columns in this order and in the types of `schema`.

        Passing I/O errors are retried here. An error that is raised names the file.
        """

    @abstractmethod
    def describe(self, block: int) -> str:
        """Where a block is, for an error message."""

    def lend(self, block: int, start: int, stop: int, columns: Sequence[str]) -> pa.Table:
        """Like `read`, for rows that are not kept: to save a copy, a binary column may come dictionary-encoded."""
        return self.read(block, start, stop, columns)

    def lists(self, block: int, start: int, stop: int, columns: Sequence[str]) -> dict[str, list[Any]]:
        """Those of these columns of text and cells that are quicker to get as Python lists of str, memoryview and None.

        Where a block is a few large rows, that saves two copies of each cell, and most of the time under the GIL.
        """
        return {}

    def scan(self, blocks: NDArray[np.int64], columns: Sequence[str]) -> Iterator[pa.Table]:
        """All rows of these blocks, which ascend. Each table holds one or more whole blocks."""
        for block in blocks.tolist():
            yield self.read(block, 0, int(self.blocks.rows[block]), columns)

    def may_match(self, predicate: pc.Expression, columns: Sequence[str]) -> NDArray[np.bool_]:
        """False for each block where metadata proves that no row passes `predicate`, which uses `columns`."""
        return np.ones(len(self.blocks), bool)

    def stamp(self) -> str:
        """Changes with any edit that `fingerprint` may miss. It may look at every file, and differs between copies."""
        return ""


def rows_by_source(store: Store) -> dict[str, int]:
    """The rows of each source that has any, in the order of their names."""
    rows = np.zeros(len(store.sources), np.int64)
    np.add.at(rows, store.blocks.source, store.blocks.rows)
    return {name: count for name, count in sorted(zip(store.sources, rows.tolist(), strict=True)) if count}


def fingerprint_of(*parts: str | bytes | NDArray[np.generic]) -> str:
    digest = xxhash.xxh3_128()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part if isinstance(part, bytes) else part.tobytes()
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()


def runs(values: NDArray[np.int64]) -> Iterator[slice]:
    """Each stretch of equal neighbours."""
    if len(values):
        edges = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]
        yield from map(slice, edges, edges[1:])


def table_of(columns: Sequence[pa.ChunkedArray | pa.Array], names: Sequence[str], rows: int) -> pa.Table:
    """A table that knows its length even with no column."""
    return pa.Table.from_arrays(columns, names) if names else pa.table({"": pa.nulls(rows)}).select([])
