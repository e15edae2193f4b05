"""Rows in memory: a window, or a whole shard. They are read a piece at a time and gathered in any order."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spark_ml_data.loader import values
from spark_ml_data.loader.blobs import Blobs, is_blob
from spark_ml_data.loader.layout import Form, Layout, Leaf, host_dtype
from spark_ml_data.loader.stats import Meter
from spark_ml_data.loader.target import Array, Memory
from spark_ml_data.loader.workers import Task
from spark_ml_data.stores.base import Store

Read = Callable[[int, int, int], pa.Table]
"""Rows [start, stop) of a block, with the layout's columns."""

Stored = dict[str, Any]
"""Held rows: a matrix for each dtype of scalars, and an array or a list for each other leaf but the pixels."""

# Transposing this much at a time stays within the processor's cache, and seldom waits for the GIL.
TRANSPOSE_BYTES = 2 << 20
# Joining a column's pieces makes gathering it cheap, and for a moment doubles its memory.
JOIN_BYTES = 64 << 20
# Rows this large are gathered one at a time from where they were read, which saves copying them all into one array.
APART_BYTES = 32 << 10


@dataclass(frozen=True)
class Holder:
    """What all of a loader's held rows have in common."""

    store: Store
    read: Read
    layout: Layout
    memory: Memory
    meter: Meter

    @cached_property
    def has_large_rows(self) -> bool:
        return bool(self.store.blocks.nbytes.sum() >= APART_BYTES * self.store.blocks.rows.sum())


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


def piece_bytes(store: Store, pieces: np.ndarray) -> np.ndarray:
    blocks = pieces[:, 0]
    return store.blocks.nbytes[blocks] / store.blocks.rows[blocks] * (pieces[:, 2] - pieces[:, 1])


class HeldRows:
    """A position counts through the pieces laid end to end. Any thread may call any method."""

    def __init__(self, holder: Holder, pieces: np.ndarray) -> None:
        self._holder = holder
        self.pieces = pieces
        self.offsets = np.concatenate([[0], np.cumsum(pieces[:, 2] - pieces[:, 1])])
        self.sources = holder.store.blocks.source[pieces[:, 0]]
        self.only_source = int(self.sources[0]) if len(np.unique(self.sources)) == 1 else None
        self.nbytes = float(piece_bytes(holder.store, pieces).sum())
        self.load_seconds = 0.0
        self._frames: dict[int, Task] = {}
        self._undecoded = np.diff(self.offsets)
        self._matrices = matrices(holder.layout)
        self._arrays: dict[str, Array] = {}
        self._apart: dict[str, dict[int, np.ndarray]] = {
            leaf.key: {} for leaf in holder.layout.leaves if holder.memory.on_host and _is_large(leaf)
        }
        self._arrow: dict[int, dict[str, pa.Array]] = {}
        self._joined: dict[str, pa.Array] = {}
        self._blobs: dict[str, Blobs] = {}
        self._cells: dict[str, Blobs] = {}
        lists = [leaf for leaf in holder.layout.leaves if leaf.form in (Form.RAGGED, Form.OBJECT) and not is_blob(leaf)]
        # Each call of Arrow's hands over the GIL, so beside large rows, text is cheaper to keep as Python's own.
        self._texts = {
            leaf.key: np.empty(self.offsets[-1], object)
            for leaf in lists
            if holder.has_large_rows and leaf.type == pa.string()
        }
        self._in_arrow = [leaf for leaf in lists if leaf.key not in self._texts]
        self._tasks: dict[int, Task[None]] = {}
        self._lock = threading.Lock()

    @property
    def complete(self) -> bool:
        return len(self._arrow) == len(self.pieces)

    def is_loaded(self, piece: int) -> bool:
        return piece in self._arrow

    def piece_of(self, positions: Any) -> Any:
        return self.offsets.searchsorted(positions, "right") - 1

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

    def need(self, positions: np.ndarray) -> None:
        """Returns once these rows are in, reading whatever no other thread has begun."""
        if not self.complete:
            tasks = self.tasks(np.unique(self.piece_of(positions)).tolist())
            for task in tasks:
                task.run()
            for task in tasks:
                task.wait()

    def cells(self, position: int) -> list[tuple[memoryview | None, int | None]]:
        """A row's cell and checksum, for each pixel leaf."""
        piece = self.piece_of(position)
        arrow, row = self._arrow[piece], position - self.offsets[piece]
        return [
            (self._cells[leaf.key].view(position), arrow[leaf.checksums][row].as_py() if leaf.checksums else None)
            for leaf in self._holder.layout.pixels
        ]

    def plain_cells(self, key: str, positions: np.ndarray) -> list[memoryview | None]:
        """Of one leaf that has no checksums beside it."""
        return self._cells[key].views(positions)

    def kept_frame(self, position: int, decode: Callable[[], Any]) -> Any:
        """A row's pixels, decoded only the first time. Once a piece is all decoded, its cells are let go."""

        def decode_and_release() -> Any:
            frame, piece = decode(), self.piece_of(position)
            with self._lock:
                self._undecoded[piece] -= 1
                if not self._undecoded[piece]:
                    for cells in self._cells.values():
                        cells.release(slice(*self.offsets[piece : piece + 2]))
            return frame

        return self._frames.setdefault(position, Task(decode_and_release)).result()

    def take(self, positions: np.ndarray) -> Stored:
        memory = self._holder.memory
        rows = memory.adopt(positions)
        taken = {name: memory.take(array, rows) for name, array in self._arrays.items()}
        for key, pieces in self._apart.items():
            at = self.piece_of(positions)
            found = [pieces[piece][row] for piece, row in zip(at, positions - self.offsets[at], strict=True)]
            taken[key] = np.stack(found, out=memory.empty((len(found), *found[0].shape), found[0].dtype))
        taken |= {key: blobs.take(positions) for key, blobs in self._blobs.items()}
        taken |= {key: texts[positions].tolist() for key, texts in self._texts.items()}
        return taken | self._take_arrow(self._in_arrow, positions) if self._in_arrow else taken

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
        began = time.perf_counter()
        block, start, stop = self.pieces[piece].tolist()
        table = self._holder.read(block, start, stop)
        with self._holder.meter.timing("decode_seconds"):
            try:
                arrow = self._fill(table, piece)
            except ValueError as error:
                raise ValueError(f"{self._holder.store.describe(block)}: {error}") from None
        with self._lock:
            self._arrow[piece] = arrow
            self._tasks.pop(piece, None)
            self.load_seconds += time.perf_counter() - began
            last = self.complete
        if last:
            self._join()

    def _fill(self, table: pa.Table, piece: int) -> dict[str, pa.Array]:
        """Puts the numbers in place, and returns the rest."""
        self._allocate()
        memory, rows = self._holder.memory, slice(*self.offsets[piece : piece + 2].tolist())
        arrow, scalars = {}, {}
        for leaf in self._holder.layout.leaves:
            if blobs := self._blobs.get(leaf.key) or self._cells.get(leaf.key):
                blobs.put(rows.start, values.binary_column(table, leaf))
                if leaf.checksums:
                    arrow[leaf.checksums] = values.whole(table.column(leaf.checksums))
                continue
            array = values.leaf_array(table, leaf)
            if leaf.key in self._texts:
                self._texts[leaf.key][rows] = array.to_pylist()
                continue
            if leaf.form is Form.NUMBER:
                scalars[leaf.key] = values.numbers(array, leaf)
            elif leaf.key in self._apart:
                self._apart[leaf.key][piece] = values.tensor(array, leaf)
            elif leaf.form is Form.TENSOR:
                self._arrays[leaf.key][rows] = memory.adopt(values.tensor(array, leaf))
            else:
                arrow[leaf.key] = array
            if leaf.nullable and leaf.key not in arrow:
                scalars[leaf.present_key] = values.presence(array)
        for name, (dtype, keys) in self._matrices.items():
            matrix = self._arrays[name][rows]
            staged = matrix if memory.on_host else np.empty(matrix.shape, dtype)
            _interleave([scalars[key] for key in keys], staged)
            if staged is not matrix:
                matrix[:] = memory.adopt(staged)
        return arrow

    def _allocate(self) -> None:
        with self._lock:
            if not (self._arrays or self._blobs or self._cells):
                rows, empty = int(self.offsets[-1]), self._holder.memory.empty
                arrays = {name: empty((rows, len(keys)), dtype) for name, (dtype, keys) in self._matrices.items()}
                for leaf in self._holder.layout.leaves:
                    if leaf.form is Form.TENSOR and leaf.key not in self._apart:
                        arrays[leaf.key] = empty((rows, *(leaf.shape or ())), np.dtype(leaf.dtype))
                self._arrays = arrays
                self._cells = {leaf.key: Blobs(rows) for leaf in self._holder.layout.pixels}
                self._blobs = {leaf.key: Blobs(rows) for leaf in self._holder.layout.leaves if is_blob(leaf)}

    def _join(self) -> None:
        for leaf in self._in_arrow:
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
