"""Making one batch row by row, in tasks that the decode threads share."""

import contextlib
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from spark_ml_data.loader.holder import Holder
from spark_ml_data.loader.layout import IS_PADDING, host_dtype
from spark_ml_data.loader.options import Batch, LoaderOptions, Row
from spark_ml_data.loader.picks import Gatherer, OpenWindow, Picks
from spark_ml_data.loader.pixels import PixelBatch
from spark_ml_data.loader.shortcuts import Queued, Shortcuts
from spark_ml_data.loader.target import Target
from spark_ml_data.loader.transform import Transformer
from spark_ml_data.loader.workers import Task
from spark_ml_data.order import random
from spark_ml_data.order.steps import Step

# The first word of each random key, so that no two uses share one.
_CROP, _TRANSFORM = 0xC809, 0x7F08
# A thread decodes this many rows between looks at whether it should stop.
ROWS_AT_ONCE = 16


@dataclass
class Assembled:
    batch: Any
    """As `Target.send` returned it."""
    rows_per_source: np.ndarray
    warnings: list[str]


class Assembler:
    """What all of a loader's batches have in common."""

    def __init__(self, holder: Holder, options: LoaderOptions, rank: int, target: Target) -> None:
        self.holder, self.options, self.rank, self.target = holder, options, rank, target
        self.gather = Gatherer(holder)
        self.transformer = Transformer(holder.layout, options) if options.transform else None
        layout = holder.layout
        self.shortcuts = Shortcuts(layout, options)
        self.works_by_row = bool(layout.pixels or options.transform)
        self.keys = [key for leaf in layout.leaves for key in (leaf.key, leaf.present_key)[: 1 + leaf.nullable]]

    def cast(self, batch: Batch) -> None:
        """Applies `dtypes` where reading could not: to pixels, and to what `transform` returned."""
        layout = self.holder.layout
        for key in batch if self.transformer else [leaf.key for leaf in layout.pixels]:
            name = layout.dtypes.get(key)
            if name or (layout.float_dtype and self.transformer):
                batch[key] = self._cast(batch[key], name)

    def _cast(self, value: Any, name: str | None) -> Any:
        if isinstance(value, list):
            return [self._cast(item, name) if hasattr(item, "dtype") else item for item in value]
        if name is None and value.dtype.kind == "f":
            name = self.holder.layout.float_dtype
        return value if name is None else self.holder.memory.cast(value, host_dtype(name))


@dataclass
class _Progress:
    picks: Picks
    pixels: PixelBatch
    crop_words: list[list[int]] | None
    rows: dict[int, tuple[Row, Row]] = field(default_factory=dict)
    """What `transform` was given and what it returned."""


class Assembly:
    """One batch in the making. `tasks` go to the decode threads, and the last of them to end finishes the batch."""

    def __init__(
        self, assembler: Assembler, step: Step, windows: Sequence[OpenWindow], shares: int, stop: threading.Event
    ) -> None:
        self._assembler, self._step, self._windows, self._stop = assembler, step, windows, stop
        self._rows = sum(draw.stop - draw.start for draw in step.draws)
        self._unfinished = min(self._rows, shares)
        self._begun = Task(self._begin)
        self._queued: Queued | None = None
        self._shares: list[Task[None]] = []
        self._lock = threading.Lock()
        self.finished = Task(self._finish)

    def tasks(self) -> list[Task]:
        edges = [self._rows * share // self._unfinished for share in range(self._unfinished + 1)]
        self._shares = [Task(partial(self._share, rows)) for rows in map(range, edges, edges[1:])]
        return [Task(partial(self._run_share, share)) for share in self._shares]

    def queue(self, threads: int) -> None:
        """Hands what it can to the compiled decoder. `await_queued` and `finish_or_tasks` follow."""
        # The tasks meet the same error, and raise it at this step.
        with contextlib.suppress(Exception):
            progress, rows = self._begun.result(), range(self._rows)
            progress.picks.need(rows)
            self._queued = progress.pixels.queue(progress.picks.places(), rows, progress.crop_words, threads)

    def await_queued(self) -> None:
        if queued := self._queued:
            self._begun.result().pixels.present, seconds = queued.wait()
            self._assembler.holder.meter.add(decode_seconds=seconds)

    def finish_or_tasks(self) -> list[Task]:
        if self._stop.is_set():
            return []
        filled = len(self._begun.result().pixels.present) if self._queued else 0
        self._queued = None
        if filled == self._rows:
            self.finished.run()
            return []
        if 2 * filled < self._rows:
            self._assembler.shortcuts.takes_batches = False
        return self.tasks()

    def abandon(self) -> None:
        """Lets go of the rows at once. Calls that never ran would keep them until a garbage collection."""
        if queued := self._queued:
            queued.decoding.cancel()
        tasks: list[Task] = [self._begun, *self._shares, self.finished]
        for task in tasks:
            task.cancel()

    def _run_share(self, share: Task[None]) -> None:
        share.run()
        with self._lock:
            self._unfinished -= 1
            last = not self._unfinished
        if last:
            self.finished.run()

    def _key(self, use: int) -> list[int]:
        return [use, int(self._assembler.options.seed), self._step.epoch, self._assembler.rank, self._step.index]

    def _begin(self) -> _Progress:
        options, picks = self._assembler.options, Picks.of(self._step, self._windows)
        random_crop = options.crop and options.shuffle
        words = random.raw(self._key(_CROP), 2 * len(picks)).reshape(-1, 2).tolist() if random_crop else None
        return _Progress(
            picks, PixelBatch(self._assembler.holder, options, self._assembler.shortcuts, len(picks)), words
        )

    def _share(self, rows: range) -> None:
        assembler, progress = self._assembler, self._begun.result()
        picks, pixels, meter = progress.picks, progress.pixels, assembler.holder.meter
        picks.need(rows)
        with meter.timing("decode_seconds"):
            for first in rows[::ROWS_AT_ONCE] if pixels.values else ():
                self._check_stop()
                pixels.fill(picks, range(first, min(first + ROWS_AT_ONCE, rows.stop)), progress.crop_words)
        if transformer := assembler.transformer:
            with meter.timing("transform_seconds"):
                columns = assembler.gather(picks.part(rows))
                pixels.move_boxes(picks, rows, columns)
                for index, row in enumerate(rows):
                    self._check_stop()
                    given = transformer.row(columns, index) | {key: pixels.values[key][row] for key in pixels.values}
                    rng = random.generator([*self._key(_TRANSFORM), row])
                    progress.rows[row] = given, transformer.apply(given, rng)

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise CancelledError

    def _finish(self) -> list[Assembled]:
        assembler = self._assembler
        holder = assembler.holder
        for share in self._shares:
            share.wait()
        progress = self._begun.result()
        picks, pixels = progress.picks, progress.pixels
        padding = np.full(len(picks), self._step.padding)
        with holder.meter.timing("transform_seconds" if assembler.transformer else "decode_seconds"):
            if assembler.transformer:
                inputs, outputs = zip(*(progress.rows[row] for row in range(len(picks))), strict=True)
                batch = assembler.transformer.collate(list(inputs), list(outputs))
            else:
                found = assembler.gather(picks) | pixels.values
                pixels.move_boxes(picks, range(len(picks)), found)
                present = np.array([pixels.present[row] for row in range(len(picks))], bool).T.copy()
                found.update(zip((leaf.present_key for leaf in holder.layout.pixels), present, strict=True))
                batch = {key: found[key] for key in assembler.keys}
            assembler.cast(batch)
            if pixels.replaced:
                padding[list(pixels.replaced)] = True
                picks = Picks(picks.windows, picks.which[~padding], picks.positions[~padding])
            if holder.layout.has_padding_key:
                batch[IS_PADDING] = padding
            counts = picks.rows_per_source(len(holder.store.sources)) * (not self._step.padding)
            warnings = [pixels.replaced[row] for row in sorted(pixels.replaced)]
            return [Assembled(assembler.target.send(batch), counts, warnings)]
