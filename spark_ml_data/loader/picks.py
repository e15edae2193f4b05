"""The rows of one batch, as places in held rows, and gathering their values from there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from spark_ml_data.loader import values
from spark_ml_data.loader.held import FEW_ROWS, HeldRows, Stored
from spark_ml_data.loader.holder import Holder
from spark_ml_data.loader.layout import Form
from spark_ml_data.loader.workers import Task
from spark_ml_data.order.steps import Step, Window

try:
    from spark_ml_data.loader import _gather
except ImportError:  # installed with no C compiler
    _gather = None  # type: ignore[assignment]


class OpenWindow:
    """A window, and where its rows are held."""

    def __init__(self, window: Window, held: HeldRows, pieces: np.ndarray) -> None:
        self.window, self.held = window, held
        self.pieces = pieces
        """For each piece of the window, the piece of `held` that contains it."""
        self.positions = Task(partial(_positions, window, held, pieces))
        """In `held`, in order of use."""
        self.load_seconds_before = held.load_seconds


def _positions(window: Window, held: HeldRows, pieces: np.ndarray) -> np.ndarray:
    if np.array_equal(window.pieces, held.pieces):
        return window.order()
    sizes = window.pieces[:, 2] - window.pieces[:, 1]
    starts = held.offsets[pieces] + window.pieces[:, 1] - held.pieces[pieces, 1]
    return (np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(window.rows))[window.order()]


@dataclass(frozen=True)
class Picks:
    """Row i is at `positions[i]` of `windows[which[i]]`'s held rows."""

    windows: Sequence[OpenWindow]
    which: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, step: Step, windows: Sequence[OpenWindow]) -> "Picks":
        runs = [w.positions.result()[draw.start : draw.stop] for draw, w in zip(step.draws, windows, strict=True)]
        if len(runs) == 1 and step.arrangement is None:
            return cls(windows, np.zeros(len(runs[0]), np.int64), runs[0].copy())
        which, positions = np.repeat(np.arange(len(runs)), [len(run) for run in runs]), np.concatenate(runs)
        if step.arrangement is not None:
            which, positions = which[step.arrangement], positions[step.arrangement]
        return cls(windows, which, positions)

    @classmethod
    def joined(cls, parts: Sequence["Picks"]) -> "Picks":
        """The rows of several steps, which draw from the same windows."""
        which, positions = zip(*((part.which, part.positions) for part in parts), strict=True)
        return cls(parts[0].windows, np.concatenate(which), np.concatenate(positions))

    def __len__(self) -> int:
        return len(self.positions)

    def held(self, row: int) -> HeldRows:
        return self.windows[self.which[row]].held

    def places(self, rows: slice = slice(None)) -> list[tuple[HeldRows, int]]:
        windows = self.windows
        return [
            (windows[at].held, row)
            for at, row in zip(self.which[rows].tolist(), self.positions[rows].tolist(), strict=True)
        ]

    def need(self, rows: range) -> None:
        """Returns once these rows are in."""
        if all(window.held.complete for window in self.windows):
            return
        if len(rows) <= FEW_ROWS:
            for held, position in self.places(slice(rows.start, rows.stop)):
                held.need([position])
            return
        for held, positions in self.part(rows).groups():
            held.need(positions)

    def part(self, rows: range) -> "Picks":
        return Picks(self.windows, self.which[rows.start : rows.stop], self.positions[rows.start : rows.stop])

    def groups(self) -> Iterator[tuple[HeldRows, np.ndarray]]:
        """The positions in each window that has any, in the order of `windows`."""
        if len(self.windows) == 1:
            yield self.windows[0].held, self.positions
            return
        for index in np.flatnonzero(np.bincount(self.which)).tolist():
            yield self.windows[index].held, self.positions[self.which == index]

    def rows_per_source(self, sources: int) -> np.ndarray:
        only = [window.held.only_source for window in self.windows]
        if len(only) > 1 and None not in only:
            return np.bincount(np.array(only)[self.which], minlength=sources)
        counts = np.zeros(sources, np.int64)
        for held, positions in self.groups():
            if held.only_source is None:
                counts += np.bincount(held.sources[held.piece_of(positions)], minlength=sources)
            else:
                counts[held.only_source] += len(positions)
        return counts

    def stand_ins(self, row: int) -> Iterator[int]:
        """The other positions of this row's window and source, starting after it."""
        window, position = self.windows[self.which[row]], self.positions[row]
        held, order = window.held, window.positions.result()
        others = np.roll(order, -int(np.flatnonzero(order == position)[0]))[1:]
        return map(int, others[held.sources[held.piece_of(others)] == held.sources[held.piece_of(position)]])


class Gatherer:
    """Gives the batch's entries for all leaves but the pixels, from rows that are in."""

    def __init__(self, holder: Holder) -> None:
        self._memory = holder.memory
        self._matrices = holder.matrices
        self._holder = holder
        self._tensors = [leaf for leaf in holder.layout.leaves if leaf.form is Form.TENSOR]

    def __call__(self, picks: Picks) -> dict[str, Any]:
        batch = self.joined(picks, 1)
        for name, (_, keys) in self._matrices.items():
            batch.update(zip(keys, batch[name].reshape(len(keys), -1), strict=True))
        return batch

    def keys_in(self, name: str) -> list[str]:
        """Those whose values take turns, a step's rows at a time, in this entry of `joined`."""
        return self._matrices[name].keys if name in self._matrices else [name]

    def joined(self, picks: Picks, steps: int) -> dict[str, Any]:
        """Entries that hold several steps of equal size, with each matrix of scalars as one flat entry."""
        holder, batch = self._holder, self._in_one_pass(picks, steps)
        matrices = [] if batch else list(self._matrices)
        stored = self._take(picks, matrices) if matrices or self._tensors or holder.in_arrow else {}
        for name in matrices:
            # [steps, rows, columns] to [steps, columns, rows]; reshaping that makes the copy.
            batch[name] = stored[name].reshape(steps, -1, len(self.keys_in(name))).swapaxes(1, 2).reshape(-1)
        batch |= {leaf.key: stored[leaf.key] for leaf in self._tensors}
        for leaf in holder.in_arrow:
            batch[leaf.key] = values.python_list(stored[leaf.key], leaf)
            if leaf.nullable:
                batch[leaf.present_key] = values.presence(stored[leaf.key])
        places = picks.places() if holder.texts or holder.blobs else []
        for leaf in holder.texts:
            batch[leaf.key] = [held.texts[leaf.key][position] for held, position in places]
        for leaf in holder.blobs:
            batch[leaf.key] = [held.blobs[leaf.key].copy(position) for held, position in places]
        for leaf in (*holder.texts, *holder.blobs):
            if leaf.nullable:
                batch[leaf.present_key] = np.array([value is not None for value in batch[leaf.key]], bool)
        return batch

    def _in_one_pass(self, picks: Picks, steps: int) -> dict[str, Any]:
        """The matrices, where the compiled module can gather them."""
        if _gather is None or len(picks.windows) > 1 or not self._memory.on_host:
            return {}
        batch = {}
        for name, (dtype, keys) in self._matrices.items():
            batch[name] = self._memory.empty((len(picks) * len(keys),), dtype)
            _gather.by_column(picks.windows[0].held.arrays[name], picks.positions, len(picks) // steps, batch[name])
        return batch

    def _take(self, picks: Picks, matrices: list[str]) -> Stored:
        parts = [held.take(positions, matrices) for held, positions in picks.groups()]
        if len(parts) == 1:
            return parts[0]
        back = picks.which.argsort(kind="stable").argsort()
        for_arrays = self._memory.adopt(back)
        joined: Stored = {}
        for name, first in parts[0].items():
            arrays = [part[name] for part in parts]
            if isinstance(first, pa.Array):
                joined[name] = pa.concat_arrays(arrays).take(back)
            else:
                joined[name] = self._memory.take(self._memory.concatenate(arrays), for_arrays)
        return joined
