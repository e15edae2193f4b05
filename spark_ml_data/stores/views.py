"""Some of a store's rows as a store, in at most a bit per row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spark_ml_data.stores.base import Blocks, Store, fingerprint_of, runs, table_of
from spark_ml_data.stores.index import MIXED

MAX_SOURCES = 10_000


class Selection:
    """The blocks of a view as they are gathered. Each is a block of the parent, whole or in part."""

    def __init__(self, parent: Store) -> None:
        self.parent = parent
        self.names = {name: number for number, name in enumerate(parent.sources)}
        self._blocks = [np.empty((5, 0), np.int64)]  # the parent's block, rows, source, and the span in `_chosen`
        self._chosen = bytearray()

    def add_whole(self, blocks: NDArray[np.int64]) -> None:
        nothing = np.zeros_like(blocks)
        parent = self.parent.blocks
        self._blocks.append(np.array([blocks, parent.rows[blocks], parent.source[blocks], nothing, nothing]))

    def add(self, blocks: NDArray[np.int64], keep: NDArray[np.bool_], source: int | None = None) -> None:
        """Adds the rows where `keep` is true, which has an element for each row of these blocks."""
        rows = self.parent.blocks.rows[blocks]
        firsts = np.cumsum(rows) - rows
        counts = np.add.reduceat(keep, firsts, dtype=np.int64)
        spans = np.zeros((2, len(blocks)), np.int64)
        for partial in np.flatnonzero((counts > 0) & (counts < rows)).tolist():
            mask = keep[firsts[partial] : firsts[partial] + rows[partial]]
            sparse = 4 * counts[partial] < len(mask) // 8
            start = len(self._chosen)
            self._chosen += (np.flatnonzero(mask).astype("<u4") if sparse else np.packbits(mask)).tobytes()
            spans[:, partial] = start, len(self._chosen)
        sources = self.parent.blocks.source[blocks] if source is None else np.full(len(blocks), source)
        self._blocks.append(np.vstack([blocks, counts, sources, spans])[:, counts > 0])

    def view(self) -> "View":
        blocks = np.hstack(self._blocks)
        return View(self.parent, blocks[:, np.argsort(blocks[0], kind="stable")], bytes(self._chosen), [*self.names])


class View(Store):
    def __init__(self, parent: Store, blocks: NDArray[np.int64], chosen: bytes, names: Sequence[str]) -> None:
        self._parent, self._chosen = parent, chosen
        self._block, rows, source, self._start, self._stop = np.ascontiguousarray(blocks)
        present = np.unique(source[source != MIXED])
        self.sources = tuple(names[number] for number in present)
        source = np.where(source == MIXED, MIXED, np.searchsorted(present, source))
        share = rows / parent.blocks.rows[self._block]
        self.blocks = Blocks(rows, np.ceil(parent.blocks.nbytes[self._block] * share).astype(np.int64), source)
        self.url, self.schema, self.source_column = parent.url, parent.schema, parent.source_column
        self.concurrent_reads, self.splits, self.version = parent.concurrent_reads, parent.splits, parent.version
        self.fingerprint = fingerprint_of(parent.fingerprint, self._block, rows, source, chosen, *self.sources)

    def read(self, block: int, start: int, stop: int, columns: Sequence[str]) -> pa.Table:
        return self._through(self._parent.read, block, start, stop, columns)

    def lend(self, block: int, start: int, stop: int, columns: Sequence[str]) -> pa.Table:
        return self._through(
            self._parent.lend if self._is_dense(block) else self._parent.read, block, start, stop, columns
        )

    def lists(self, block: int, start: int, stop: int, columns: Sequence[str]) -> dict[str, list[Any]]:
        below = self._block.item(block)
        if self._start[block] == self._stop[block]:
            return self._parent.lists(below, start, stop, columns)
        if not self._is_dense(block):
            return {}
        rows = self._rows(block)[start:stop].tolist()
        found = self._parent.lists(below, 0, self._parent.blocks.rows.item(below), columns)
        return {name: [values[row] for row in rows] for name, values in found.items()}

    def _is_dense(self, block: int) -> bool:
        """What is not copied holds on to the rows between those chosen, so it pays only where most are."""
        return self.blocks.rows[block] >= 0.75 * self._parent.blocks.rows[self._block[block]]

    def _through(
        self, read: Callable[..., pa.Table], block: int, start: int, stop: int, columns: Sequence[str]
    ) -> pa.Table:
        if self._start[block] == self._stop[block]:
            return read(int(self._block[block]), start, stop, columns)
        rows = self._rows(block)[start:stop]
        first, last = (int(rows[0]), int(rows[-1]) + 1) if len(rows) else (0, 0)
        return _take(read(int(self._block[block]), first, last, columns), rows - first)

    def stamp(self) -> str:
        return self._parent.stamp()

    def describe(self, block: int) -> str:
        return self._parent.describe(int(self._block[block]))

    def scan(self, blocks: NDArray[np.int64], columns: Sequence[str]) -> Iterator[pa.Table]:
        below = self._block[blocks]
        for parents, table in scan_blocks(self._parent, np.unique(below), columns):
            ours = blocks[np.searchsorted(below, parents[0]) : np.searchsorted(below, parents[-1], "right")]
            if (self._start[ours] == self._stop[ours]).all():
                yield table
                continue
            rows = self._parent.blocks.rows[parents]
            firsts = (np.cumsum(rows) - rows)[np.searchsorted(parents, self._block[ours])]
            chosen = np.concatenate([self._rows(block) for block in ours.tolist()])
            yield _take(table, chosen + np.repeat(firsts, self.blocks.rows[ours]))

    def may_match(self, predicate: pc.Expression, columns: Sequence[str]) -> NDArray[np.bool_]:
        return self._parent.may_match(predicate, columns)[self._block]

    def _rows(self, block: int) -> NDArray[np.int64]:
        """Which rows of the parent's block this block has."""
        chosen = self._chosen[self._start[block] : self._stop[block]]
        if not chosen:
            return np.arange(self.blocks.rows[block])
        if len(chosen) < self._parent.blocks.rows[self._block[block]] // 8:
            return np.frombuffer(chosen, "<u4").astype(np.int64)
        return np.flatnonzero(np.unpackbits(np.frombuffer(chosen, np.uint8)))


def _take(table: pa.Table, rows: NDArray[np.int64]) -> pa.Table:
    if not table.num_columns:
        return table_of([], [], len(rows))
    if (np.diff(rows) < 0).any():
        return table.take(rows)
    # Unlike `take`, a filter never joins chunks, which may not fit 32-bit offsets together.
    keep = np.zeros(len(table), bool)
    keep[rows] = True
    return table.filter(keep)


def scan_blocks(
    store: Store, blocks: NDArray[np.int64], columns: Sequence[str]
) -> Iterable[tuple[NDArray[np.int64], pa.Table]]:
    """`Store.scan`, with the blocks that each table holds."""
    ends = np.cumsum(store.blocks.rows[blocks])
    first = done = 0
    for table in store.scan(blocks, columns):
        done += len(table)
        last = int(np.searchsorted(ends, done, "right"))
        yield blocks[first:last], table
        first = last


def by_source(store: Store) -> Store:
    """The store with each MIXED block cut into one block per source."""
    mixed = store.blocks.source == MIXED
    column = store.source_column
    if column is None:
        return store
    if column not in store.schema.names:
        raise ValueError(
            f"source_column is {column!r}, which is not a column of {store.url}. "
            f"Columns: {', '.join(store.schema.names)}."
        )
    type = store.schema.field(column).type
    if type.num_fields or type == pa.binary():
        raise ValueError(f"source_column {column!r} of {store.url} is {type}. Name a column of names or numbers.")
    if not mixed.any():
        return store
    selection = Selection(store)
    selection.add_whole(np.flatnonzero(~mixed))
    for blocks, table in scan_blocks(store, np.flatnonzero(mixed), [column]):
        if table[0].null_count:
            row = pc.index(table[0].is_null(), True).as_py()
            block = blocks[np.searchsorted(np.cumsum(store.blocks.rows[blocks]), row, "right")]
            raise ValueError(
                f"source_column {column!r} has a null in {store.describe(block)}. Give every row a source, "
                "or leave source_column out."
            )
        encoded = table[0].combine_chunks().dictionary_encode()
        if len(encoded.dictionary) > MAX_SOURCES or len(selection.names) > MAX_SOURCES:
            raise ValueError(
                f"source_column {column!r} of {store.url} has more than {MAX_SOURCES:,} distinct values. "
                "Name the column that says which dataset a row came from."
            )
        codes = encoded.indices.to_numpy()
        for code, name in enumerate(encoded.dictionary.cast(pa.string()).to_pylist()):
            selection.add(blocks, codes == code, selection.names.setdefault(name, len(selection.names)))
    view = selection.view()
    view.census = dict(store.census)
    return view


def without_rows(store: Store, files: NDArray[np.int64], keep: Iterable[tuple[int, NDArray[np.bool_]]]) -> Store:
    """The store less some rows. `files` has each block's file, and `keep` has a mask for some of the files."""
    selection = Selection(store)
    whole = np.ones(len(files), bool)
    spans = {int(files[span.start]): span for span in runs(files)}
    for file, mask in keep:
        if file in spans:
            blocks = np.arange(spans[file].start, spans[file].stop)
            whole[blocks] = False
            rows = int(store.blocks.rows[blocks].sum())
            selection.add(blocks, np.pad(mask[:rows], (0, max(rows - len(mask), 0)), constant_values=True))
    if whole.all():
        return store
    selection.add_whole(np.flatnonzero(whole))
    return selection.view()
