"""Rows in memory: a window, or a whole shard. They are read a piece at a time and gathered in any order."""

import math
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from spark_ml_data.loader import values
from spark_ml_data.loader.blobs import Blobs
from spark_ml_data.loader.holder import Holder
from spark_ml_data.loader.layout import Form, Leaf
from spark_ml_data.loader.target import Array
from spark_ml_data.loader.workers import Task
from spark_ml_data.stores.base import Store

Stored = dict[str, Any]
"""Held rows: a matrix for each dtype of scalars, and an array for each other leaf but cells, blobs and texts."""

# Up to this many rows, Python's loop is quicker than NumPy's calls.
FEW_ROWS = 16
# Transposing this much at a time stays within the processor's cache, and seldom waits for the GIL.
TRANSPOSE_BYTES = 2 << 20
# Joining a column's pieces makes gathering it cheap, and for a moment doubles its memory.
JOIN_BYTES = 64 << 20
# Rows this large are gathered one at a time from where they were read, which saves copying them all into one array.
APART_BYTES = 32 << 10


def piece_bytes(store: Store, pieces: np.ndarray) -> np.ndarray:
    blocks = pieces[:, 0]
    return store.blocks.nbytes[blocks] / store.blocks.rows[blocks] * (pieces[:, 2] - pieces[:, 1])


class HeldRows:
    """A position counts through the pieces laid end to end. Any thread may call any method."""

    def __init__(self, holder: Holder, pieces: np.ndarray) -> None:
        self._holder = holder
        self.pieces = pieces
        self.offsets = np.concatenate([[0], np.cumsum(pieces[:, 2] - pieces[:, 1])])
        self._offsets: list[int] = self.offsets.tolist()
        self.sources = holder.store.blocks.source[pieces[:, 0]]
        self.only_source = int(self.sources[0]) if len(np.unique(self.sources)) == 1 else None
        self.nbytes = float(piece_bytes(holder.store, pieces).sum())
        self.load_seconds = 0.0
        self._frames: dict[int, Task] = {}
        self._undecoded = np.diff(self.offsets)
        self.arrays: dict[str, Array] = {}
        self._apart: dict[str, dict[int, np.ndarray]] = {
            leaf.key: {} for leaf in holder.layout.leaves if holder.memory.on_host and _is_large(leaf)
        }
        self._arrow: dict[int, dict[str, pa.Array]] = {}
        self._joined: dict[str, pa.Array] = {}
        self.blobs: dict[str, Blobs] = {}
        self.cells: dict[str, Blobs] = {}
        self.texts: dict[str, list[str | None]] = {}
        self._is_allocated = False
        self._tasks: dict[int, Task[None]] = {}
        self._lock = threading.Lock()

    @property
    def complete(self) -> bool:
        return len(self._arrow) == len(self.pieces)

    def is_loaded(self, piece: int) -> bool:
        return piece in self._arrow

    def piece_of(self, positions: Any) -> Any:
        return self.offsets.searchsorted(positions, "right") - 1

    def pieces_of(self, positions: list[int] | np.ndarray) -> list[int]:
        """In order of first use."""
        if len(positions) > FEW_ROWS:
            return list(dict.fromkeys(self.piece_of(positions).tolist()))
        return list({bisect_right(self._offsets, position) - 1: None for position in positions})

    def locate(self, position: int) -> tuple[int, int]:
        """The block, and the row in it."""
        piece = self.piece_of(position)
        return int(self.pieces[piece, 0]), int(self.pieces[piece, 1] + position - self.offsets[piece])

    def tasks(self, pieces: Iterable[int]) -> list[Task[None]]:
        """The reads of those pieces that are not in yet."""
        with self._lock:
            missing = [piece for piece in pieces if piece not in self._arrow]
            for piece in missing:
                if piece not in self._tasks:
                    self._tasks[piece] = Task(partial(self._load, piece))
            return [self._tasks[piece] for piece in missing]

    def forget_reads(self) -> None:
        """Lets reads that failed, or never began, be tried again."""
        with self._lock:
            self._tasks.clear()

    def need(self, positions: list[int] | np.ndarray) -> None:
        """Returns once these rows are in, reading whatever no other thread has begun."""
        if not self.complete:
            tasks = self.tasks(self.pieces_of(positions))
            for task in tasks:
                task.run()
            for task in tasks:
                task.wait()

    def checksum(self, leaf: Leaf, position: int) -> int | None:
        """Of a pixel leaf's cell, if a column has it."""
        if not leaf.checksums:
            return None
        piece = bisect_right(self._offsets, position) - 1
        return self._arrow[piece][leaf.checksums][position - self._offsets[piece]].as_py()

    def kept_frame(self, position: int, decode: Callable[[], Any]) -> Any:
        """A row's pixels, decoded only the first time. Once a piece is all decoded, its cells are let go."""

        def decode_and_release() -> Any:
            frame, piece = decode(), self.piece_of(position)
            with self._lock:
                self._undecoded[piece] -= 1
                if not self._undecoded[piece]:
                    for cells in self.cells.values():
                        cells.release(*self._offsets[piece : piece + 2])
            return frame

        return self._frames.setdefault(position, Task(decode_and_release)).result()

    def take(self, positions: np.ndarray, matrices: list[str]) -> Stored:
        """Of the matrices of scalars, only those named."""
        memory = self._holder.memory
        rows = memory.adopt(positions)
        names = [*matrices, *(name for name in self.arrays if name not in self._holder.matrices)]
        taken = {name: memory.take(self.arrays[name], rows) for name in names}
        for key, pieces in self._apart.items():
            at = self.piece_of(positions)
            found = [pieces[piece][row] for piece, row in zip(at, positions - self.offsets[at], strict=True)]
            taken[key] = np.stack(found, out=memory.empty((len(found), *found[0].shape), found[0].dtype))
        leaves = self._holder.in_arrow
        return taken | self._take_arrow(leaves, positions) if leaves else taken

    def _take_arrow(self, leaves: list[Leaf], positions: np.ndarray) -> Stored:
        indices = pa.array(positions)
        joined = self._joined
        taken: Stored = {leaf.key: joined[leaf.key].take(indices) for leaf in leaves if leaf.key in joined}
        if len(taken) < len(leaves):
            pieces = self.piece_of(positions)
            rows = list(zip(pieces.tolist(), (positions - self.offsets[pieces]).tolist(), strict=True))
            for leaf in leaves:
                if leaf.key not in taken:
                    taken[leaf.key] = pa.concat_arrays([self._arrow[at][leaf.key].slice(row, 1) for at, row in rows])
        return taken

    def _load(self, piece: int) -> None:
        began, holder = time.perf_counter(), self._holder
        block, start, stop = self.pieces[piece].tolist()
        lists, table = holder.fetch(block, start, stop)
        self._allocate()
        first, arrow = self._offsets[piece], {}
        for key, found in lists.items():
            if key in self.cells:
                self.cells[key].put_views(first, found)
            else:
                self.texts[key][first : first + stop - start] = found
        if table is not None:
            with holder.meter.timing("decode_seconds"):
                try:
                    arrow = self._fill(table, piece, [leaf for leaf in holder.layout.leaves if leaf.key not in lists])
                except ValueError as error:
                    raise ValueError(f"{holder.store.describe(block)}: {error}") from None
        with self._lock:
            self._arrow[piece] = arrow
            self._tasks.pop(piece, None)
            self.load_seconds += time.perf_counter() - began
            last = self.complete
        if last:
            self._join()

    def _fill(self, table: pa.Table, piece: int, leaves: list[Leaf]) -> dict[str, pa.Array]:
        """Puts the numbers in place, and returns the rest."""
        memory, rows = self._holder.memory, slice(*self._offsets[piece : piece + 2])
        guards = filter(None, (leaf.checksums for leaf in self._holder.layout.leaves))
        arrow, scalars = {name: values.whole(table.column(name)) for name in guards}, {}
        for leaf in leaves:
            if blobs := self.blobs.get(leaf.key) or self.cells.get(leaf.key):
                blobs.put(rows.start, values.binary_column(table, leaf))
                continue
            array = values.leaf_array(table, leaf)
            if leaf.key in self.texts:
                self.texts[leaf.key][rows] = array.to_pylist()
                continue
            if leaf.form is Form.NUMBER:
                scalars[leaf.key] = values.numbers(array, leaf)
            elif leaf.key in self._apart:
                self._apart[leaf.key][piece] = values.tensor(array, leaf)
            elif leaf.form is Form.TENSOR:
                self.arrays[leaf.key][rows] = memory.adopt(values.tensor(array, leaf))
            else:
                arrow[leaf.key] = array
            if leaf.nullable and leaf.key not in arrow:
                scalars[leaf.present_key] = values.presence(array)
        for name, (dtype, keys) in self._holder.matrices.items():
            matrix = self.arrays[name][rows]
            staged = matrix if memory.on_host else np.empty(matrix.shape, dtype)
            _interleave([scalars[key] for key in keys], staged)
            if staged is not matrix:
                matrix[:] = memory.adopt(staged)
        return arrow

    def _allocate(self) -> None:
        with self._lock:
            if not self._is_allocated:
                rows, empty = int(self.offsets[-1]), self._holder.memory.empty
                arrays = {
                    name: empty((rows, len(keys)), dtype) for name, (dtype, keys) in self._holder.matrices.items()
                }
                for leaf in self._holder.layout.leaves:
                    if leaf.form is Form.TENSOR and leaf.key not in self._apart:
                        arrays[leaf.key] = empty((rows, *(leaf.shape or ())), np.dtype(leaf.dtype))
                self.arrays = arrays
                self.cells = {leaf.key: Blobs(rows) for leaf in self._holder.layout.pixels}
                self.blobs = {leaf.key: Blobs(rows) for leaf in self._holder.blobs}
                self.texts = {leaf.key: [None] * rows for leaf in self._holder.texts}
                self._is_allocated = True

    def _join(self) -> None:
        for leaf in self._holder.in_arrow:
            arrays = [self._arrow[piece][leaf.key] for piece in range(len(self.pieces))]
            if sum(array.nbytes for array in arrays) <= JOIN_BYTES:
                joined = pa.concat_arrays(arrays)
                for piece, array in enumerate(arrays):
                    self._arrow[piece][leaf.key] = joined.slice(self.offsets[piece], len(array))
                self._joined = self._joined | {leaf.key: joined}


def _is_large(leaf: Leaf) -> bool:
    return leaf.form is Form.TENSOR and math.prod(leaf.shape or ()) * np.dtype(leaf.dtype).itemsize >= APART_BYTES


def _interleave(columns: list[np.ndarray], matrix: np.ndarray) -> None:
    step = max(1, TRANSPOSE_BYTES // (len(columns) * matrix.itemsize))
    stacked = np.concatenate(columns).reshape(len(columns), -1)
    for start in range(0, len(matrix), step):
        matrix[start : start + step] = stacked[:, start : start + step].T
