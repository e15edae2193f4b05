"""The loader: epochs, position and state, over a pipeline that makes the batches."""

import logging
import os
import time
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Self

from spark_ml_data.loader import state as states
from spark_ml_data.loader.helper import Helper
from spark_ml_data.loader.layout import Layout
from spark_ml_data.loader.options import LoaderOptions
from spark_ml_data.loader.pipeline import Job, Made, Pipeline
from spark_ml_data.loader.ranks import Ranks, find_ranks
from spark_ml_data.loader.room import begin_filling, check_room
from spark_ml_data.loader.stats import Stats, Sums, summarise
from spark_ml_data.loader.tally import Tally
from spark_ml_data.loader.target import Target
from spark_ml_data.order.order import Cursor
from spark_ml_data.stores.base import Store

logger = logging.getLogger("spark_ml_data")

Feed = Pipeline | Helper


class Loader:
    """This rank's batches. One `for` loop is one epoch, begun by its first `next()`."""

    batch_sampler = None
    """Lightning reads this wherever it finds `sampler`."""

    def __init__(self, store: Store, batch_size: int, **options: Any) -> None:
        self._store = store
        self._options = LoaderOptions.of(batch_size, options)
        self._own = store, self._options
        """What a plain loop uses. An adapter may ask `_epoch` for the same rows in another form."""
        self._layout = Layout(store.schema, self._options)
        self._identity = states.identity(store, self._options.for_order(store))
        self._tally = Tally(store.sources, mixed=self._options.mix is not None)
        self._closed_sums: list[Sums] = []
        self._feed: Feed | None = None
        self._feed_cursor: Cursor | None = None
        """Where the feed's next batch starts, if it is running."""
        self._place: tuple[Ranks, int] | None = None
        self._loop: object | None = None
        self._in_hand: tuple[int, int] | None = None
        self._restored = self._broken_off = False
        self._take_place(find_ranks(self._options.rank, self._options.world_size))
        self._cursor = self._order.start(0)
        self._warn()

    def __len__(self) -> int:
        """The steps of a full epoch."""
        self._follow_ranks()
        return self._order.steps_per_epoch

    @property
    def epoch(self) -> int:
        """The epoch in progress or, between epochs, the next."""
        return self._in_hand[0] if self._in_hand else self._cursor.epoch

    @property
    def step(self) -> int:
        """How many batches of that epoch were handed out."""
        return self._in_hand[1] if self._in_hand else self._cursor.step

    @property
    def sampler(self) -> "_Sampler":
        """For frameworks that call `loader.sampler.set_epoch`."""
        return _Sampler(self)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop this epoch, from its start. The epoch of a state just loaded keeps its position."""
        self._follow_ranks()
        if not (self._restored and epoch == self._cursor.epoch):
            at_start = (epoch, 0) == (self._cursor.epoch, self._cursor.step)
            self._move(self._cursor if at_start else self._order.start(epoch, self._cursor), restored=False)

    def state_dict(self) -> dict[str, Any]:
        """Small JSON, the same on every rank, that counts the batches handed out."""
        if self._loop is not None and self._options is not self._own[1]:
            raise RuntimeError(
                "DALI has taken batches from this loader ahead of the trainer, so a resumed run would skip them. "
                "Save source.state_dict(consumed) of the source that as_dali_source returned."
            )
        self._follow_ranks()
        return states.to_state(self._identity, self._cursor.to_json())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on from a state, which may be from another world size or batch size."""
        position = states.position_of(state, self._identity)
        self._end_loop()
        self._follow_ranks()
        self._move(self._order.restore(position), restored=True)

    def stats(self) -> Stats:
        return summarise(
            [self._tally.sums(), *self._closed_sums, self._feed.sums() if self._feed else {}],
            self._tally.rows_per_source(),
            threads=self._job.threads,
            readers=self._store.concurrent_reads,
            cache=self._options.cache,
            helper=self._options.helper_process,
        )

    def close(self) -> None:
        """Ends the threads and frees the rows in memory. A new loop would start them again."""
        self._end_loop()
        if self._feed:
            self._close_feed()
            self._closed_sums.append(self._feed.sums())
        self._feed = self._feed_cursor = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Any]:
        return self._epoch(*self._own)

    def _epoch(self, store: Store, options: LoaderOptions) -> Iterator[Any]:
        if store is not self._store or options is not self._options:
            self.close()
            self._store, self._options, self._layout, self._place = store, options, Layout(store.schema, options), None
        self._end_loop()
        self._follow_ranks()
        if self._broken_off:
            self._cursor = self._order.start(self._cursor.epoch + 1, self._cursor)
        epoch, loop = self._cursor.epoch, object()
        self._loop, self._restored, self._broken_off = loop, False, False
        self._tally.begin_loop()
        try:
            if next(self._order.steps(self._cursor), None):
                yield from self._batches(epoch, loop)
            if self._cursor.epoch == epoch:
                self._cursor = self._order.start(epoch + 1, self._cursor)
            self._broken_off = False
            self._feed_cursor = self._feed_cursor and self._cursor
        finally:
            if self._loop is loop:
                self._end_loop()

    def __getstate__(self) -> dict[str, Any]:
        """A copy keeps the position, and finds its own rank."""
        kept = ("_own", "_store", "_options", "_layout", "_identity", "_tally", "_closed_sums", "_cursor")
        return {name: vars(self)[name] for name in (*kept, "_restored", "_broken_off")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _feed=None, _feed_cursor=None, _loop=None, _in_hand=None, _place=None)

    def _batches(self, epoch: int, loop: object) -> Iterator[Any]:
        options, last = self._options, False
        began = time.perf_counter()
        feed = self._running_feed()
        while not last:
            self._feed_cursor = None
            try:
                made = feed.next()
            except Exception as error:
                # Unlike a break, this is not the trainer's choice, so a new loop goes on from the same step.
                self._broken_off = False
                if isinstance(error, ChildProcessError):
                    self.close()
                raise
            batch = self._target.receive(made.assembled.batch)
            self._tally.count(made, time.perf_counter() - began)
            for warning in made.assembled.warnings:
                logger.warning("%s", warning)
            if options.batch_transform:
                batch = options.batch_transform(batch)
            self._in_hand = epoch, self._cursor.step + 1
            self._cursor = self._feed_cursor = made.after
            self._broken_off = made.after.epoch == epoch
            last = made.last
            try:
                yield batch
            except GeneratorExit:
                # Lightning takes len(loader) batches, and never asks for another.
                if last:
                    self._report_parts(made)
                raise
            if self._loop is not loop:
                raise RuntimeError(
                    "this loop over the loader was ended by another loop, set_epoch(), load_state_dict() or close(). "
                    "Start a new loop, or make a second loader."
                )
            self._report_parts(made)
            began = time.perf_counter()

    def _report_parts(self, made: Made) -> None:
        if self._options.on_part:
            for part in self._tally.parts(made):
                self._options.on_part(part)

    def _running_feed(self) -> Feed:
        if self._feed is None:
            self._target.open()
            begin_filling(self._target)
            if self._options.helper_process:
                self._feed = Helper(self._job, self._target)
            else:
                self._feed = Pipeline(self._job, self._order, self._layout, self._target)
            self._close_feed = weakref.finalize(self, _close_if_own, self._feed, os.getpid())
        if self._feed_cursor != self._cursor:
            self._feed.start(self._cursor)
        return self._feed

    def _end_loop(self) -> None:
        """Batches made ahead are kept only between whole epochs."""
        self._loop = self._in_hand = None
        self._tally.end_loop()
        if self._feed and self._place and self._place[1] != os.getpid():
            # A fork has none of its parent's threads.
            self._feed = self._feed_cursor = None
        if self._feed and (self._broken_off or self._feed_cursor is None):
            self._feed.stop()
            self._feed_cursor = None

    def _move(self, cursor: Cursor, *, restored: bool) -> None:
        self._end_loop()
        self._cursor, self._restored, self._broken_off = cursor, restored, False

    def _follow_ranks(self) -> None:
        """A loader may be made before its framework is initialised, and an elastic job renumbers its ranks."""
        if self._loop is None:
            ranks = find_ranks(self._options.rank, self._options.world_size)
            if (ranks, os.getpid()) != self._place:
                self.close()
                self._take_place(ranks)
                self._cursor = self._order.restore(self._cursor.to_json())

    def _take_place(self, ranks: Ranks) -> None:
        self._job = Job(self._store, self._options, ranks)
        self._order = self._job.order()
        self._target = _target(self._job, self._layout)
        check_room(self._job, self._order, self._layout, self._target)
        self._place = ranks, os.getpid()

    def _warn(self) -> None:
        rows, ranks = self._identity["dataset"]["rows"], self._job.ranks.world_size
        if self._order.poorly_shuffled:
            warnings.warn(self._order.poorly_shuffled, stacklevel=4)
        if not self._order.steps_per_epoch and (self._options.drop_last or not rows):
            warnings.warn(
                f"an epoch has no batch: {self._store.url} gives {rows} rows to {ranks} rank(s) with batch_size "
                f"{self._options.batch_size}. Check the filter, or leave out drop_last.",
                stacklevel=4,
            )


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self.set_epoch = loader.set_epoch


def _close_if_own(feed: Feed, pid: int) -> None:
    if os.getpid() == pid:
        feed.close()


def _target(job: Job, layout: Layout) -> Target:
    if job.options.framework == "numpy":
        return Target()
    from spark_ml_data.loader.torch_target import TorchTarget, find_device

    device = find_device(job.options.device, job.ranks)
    return TorchTarget(device, resident=job.options.cache == "device", dtypes=layout.dtypes, floats=layout.float_dtype)
