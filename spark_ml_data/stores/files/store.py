"""The store over files in place. It holds their paths and labels, and a block is a run of samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spark_ml_data.schema.fields import Kind, field_of
from spark_ml_data.stores.base import Blocks, Store, fingerprint_of, runs, table_of
from spark_ml_data.stores.files.reading import FieldFiles
from spark_ml_data.stores.locations import Location

# A first batch waits for a block per row, so blocks are small. Yet each costs the loader some 0.2 ms.
_BLOCK_BYTES = 2 << 20
_BLOCK_ROWS = 256
# A block's files are fetched in turn, and each costs an object store's round trip.
_REMOTE_BLOCK_ROWS = 8
_REMOTE_READS = 32


@dataclass(frozen=True)
class Listed:
    """One source's samples, in stored order."""

    name: str
    root: Location
    values: pa.Table
    """The columns that need no file."""
    paths: pa.Table
    """A column for each of `files`, null where a sample has none."""
    files: dict[str, FieldFiles]
    sizes: NDArray[np.int64]
    """The bytes of each sample's files."""


class FileStore(Store):
    source_column = "source"

    def __init__(self, url: str, schema: pa.Schema, listed: Sequence[Listed], fingerprint: str) -> None:
        self.url, self.schema, self.fingerprint = url, schema, fingerprint
        self.sources = tuple(one.name for one in listed)
        self._listed = listed
        self._fields = {column.name: field_of(column) for column in schema}
        edges = [_edges(one) for one in listed]
        self._first = np.concatenate([one[:-1] for one in edges])
        nbytes = [np.add.reduceat(one.sizes, at[:-1]) for one, at in zip(listed, edges, strict=True)]
        self.blocks = Blocks(
            np.concatenate([np.diff(one) for one in edges]),
            np.maximum(np.concatenate(nbytes), 1),
            np.repeat(np.arange(len(listed)), [len(one) - 1 for one in edges]),
        )
        if not all(one.root.is_local for one in listed):
            self.concurrent_reads = _REMOTE_READS

    def read(self, block: int, start: int, stop: int, columns: Sequence[str]) -> pa.Table:
        listed, first, rows = self._listed[self.blocks.source[block]], int(self._first[block]) + start, stop - start
        arrays = []
        for name in columns:
            type, field = self.schema.field(name).type, self._fields[name]
            if name in listed.files and field:
                files, paths = listed.files[name], listed.paths[name].slice(first, rows).to_pylist()
                arrays.append(files.arrays(paths, field, type) if field.kind is Kind.ARRAY else files.cells(paths))
            else:
                arrays.append(listed.values[name].slice(first, rows))
        return table_of(arrays, columns, rows)

    def scan(self, blocks: NDArray[np.int64], columns: Sequence[str]) -> Iterator[pa.Table]:
        if any(name in listed.files for listed in self._listed for name in columns):
            yield from super().scan(blocks, columns)
            return
        # Neighbours of one source are one slice.
        for run in runs((blocks - np.arange(len(blocks))) * len(self.sources) + self.blocks.source[blocks]):
            yield self.read(int(blocks[run.start]), 0, int(self.blocks.rows[blocks[run]].sum()), columns)

    def describe(self, block: int) -> str:
        listed = self._listed[self.blocks.source[block]]
        return f"the files from {listed.paths[0][int(self._first[block])]} on under {listed.root}"

    def stamp(self) -> str:
        columns = ((files, one.paths[name]) for one in self._listed for name, files in one.files.items())
        return fingerprint_of(*(files.stamp(paths.drop_null().to_pylist()) for files, paths in columns))


def _edges(listed: Listed) -> NDArray[np.int64]:
    """Where a source's blocks start, and where the last one ends."""
    rows = len(listed.sizes)
    most = _BLOCK_ROWS if listed.root.is_local else _REMOTE_BLOCK_ROWS
    step = int(np.clip(_BLOCK_BYTES // max(listed.sizes.mean(), 1), 1, most))
    return np.append(np.arange(0, rows, step), rows)
