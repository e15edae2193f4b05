"""One rank's stream of batches, made ahead of the trainer by reader and decode threads."""

import threading
import time
from collections import deque
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from spark_ml_data.loader import bundle, burst, host
from spark_ml_data.loader.assemble import Assembled, Assembler, Assembly
from spark_ml_data.loader.caches import DiskShelf, MemoryShelf, cached_read, direct_read
from spark_ml_data.loader.held import HeldRows
from spark_ml_data.loader.holder import Holder
from spark_ml_data.loader.layout import Layout
from spark_ml_data.loader.options import LoaderOptions
from spark_ml_data.loader.ranks import Ranks
from spark_ml_data.loader.readahead import Planned, ReadAhead
from spark_ml_data.loader.shard import Shard
from spark_ml_data.loader.stats import Meter, Sums
from spark_ml_data.loader.target import Target
from spark_ml_data.loader.workers import Task, Workers
from spark_ml_data.order.order import Cursor, Order
from spark_ml_data.stores.base import Store

DEFAULT_PREFETCH = 3
# Threads woken at once would take the cores while the trainer is still freeing a batch and launching its step.
HEAD_START_SECONDS = 0.001


@dataclass(frozen=True)
class Job:
    """All that fixes what a rank loads."""

    store: Store
    options: LoaderOptions
    ranks: Ranks

    def order(self) -> Order:
        blocks, ranks = self.store.blocks, self.ranks
        options = self.options.for_order(self.store)
        return Order(blocks.rows, blocks.nbytes, blocks.source, options, rank=ranks.rank, world_size=ranks.world_size)

    @property
    def threads(self) -> int:
        return self.options.threads or host.share_of_cores(self.ranks)


@dataclass(frozen=True)
class FinishedWindow:
    stream: int
    index: int
    count: int
    rows: int
    load_seconds: float


@dataclass(frozen=True)
class Made:
    assembled: Assembled
    after: Cursor
    last: bool
    """Of this rank's epoch."""
    finished: list[FinishedWindow]


class Pipeline:
    """`start` and then `next`, across epochs, until `stop`. Caches last from one start to the next."""

    def __init__(self, job: Job, order: Order, layout: Layout, target: Target) -> None:
        self._job, self._order, self._target = job, order, target
        self._meter = meter = Meter()
        store, options = job.store, job.options
        read = direct_read(store, layout.columns, meter, lend=not options.cache)
        shard = Shard(order.shard()) if options.cache else None
        if shard and options.cache == "memory":
            read = cached_read(read, shard, MemoryShelf(), meter)
        elif shard and options.cache == "disk":
            shelf = DiskShelf(options.cache_dir, store, layout.columns, job.ranks.rank)
            shelf.check_room(shard, partial(shard.stored_bytes, store, layout), job.ranks.local_size)
            read = cached_read(read, shard, shelf, meter)
        self._holder = Holder(store, read, layout, target.memory, meter, may_list=not options.cache)
        if layout.pixels or self._holder.blobs:
            host.keep_freed_memory()
        if self._holder.in_arrow:
            # Arrow's first conversion imports pandas, if it is installed. Beside busy readers that takes seconds.
            pa.scalar(0)
        self._resident = (shard, HeldRows(self._holder, shard.pieces)) if shard and options.cache == "device" else None
        self._assembler = Assembler(self._holder, options, job.ranks.rank, target)
        self._run: _Run | None = None

    def start(self, cursor: Cursor) -> None:
        self.stop()
        self._run = _Run(self._job, self._order, cursor, self._assembler, self._target, self._resident)

    def next(self) -> Made:
        assert self._run is not None
        return self._run.next()

    def stop(self) -> None:
        run, self._run = self._run, None
        if run:
            run.stop()

    close = stop

    def sums(self) -> Sums:
        return self._meter.sums()


class _Run:
    def __init__(
        self,
        job: Job,
        order: Order,
        cursor: Cursor,
        assembler: Assembler,
        target: Target,
        resident: tuple[Shard, HeldRows] | None,
    ) -> None:
        threads, options, self._assembler = job.threads, job.options, assembler
        self._threads, self._prefetch = threads, DEFAULT_PREFETCH
        if options.prefetch is not None:
            self._prefetch = options.prefetch
        elif assembler.shortcuts.takes_batches:
            self._prefetch = max(DEFAULT_PREFETCH, burst.batches_ahead(assembler.holder.layout, options.batch_size))
        # Without pixels to decode, the work is in reading.
        readers = max(job.store.concurrent_reads, 1 if assembler.works_by_row else threads)
        decoders = threads if assembler.works_by_row else min(threads, self._prefetch + 1)
        self._readers = Workers("reader", readers, target.prepare_thread)
        self._decoders = Workers("decoder", decoders, target.prepare_thread)
        # Enough shares of a batch that the batches in hand keep every thread busy.
        self._shares = -(-2 * threads // (min(self._prefetch, DEFAULT_PREFETCH) + 1)) if threads > 1 else 1
        self._ahead = ReadAhead(order, cursor, assembler.holder, self._readers, resident)
        self._begun: deque[tuple[list[Planned], Assembly | bundle.Bundle]] = deque()
        self._ready: deque[tuple[Planned, Assembled]] = deque()
        self._handed: list[Planned] = []
        self._spent: list[list[Planned]] = []
        self._planner, self._planning = Workers("planner", 1, target.prepare_thread), threading.Lock()
        self._failure: Exception | None = None
        self._stop = threading.Event()

    def next(self) -> Made:
        if not self._ready:
            self._take_finished()
        planned, assembled = self._ready.popleft()
        return Made(assembled, planned.after, planned.last, _finished(planned, self._assembler.options.mix is not None))

    def _take_finished(self) -> None:
        """A trainer that must wait plans meanwhile. One that need not leaves that, and freeing rows, to a thread."""
        must_wait = not (self._begun and self._begun[0][1].finished.done)
        if must_wait:
            self._plan(self._prefetch + 1)
        if self._failure:
            raise self._failure
        steps, work = self._begun[0]
        self._ready.extend(zip(steps, work.finished.wait(), strict=True))
        self._begun.popleft()
        self._spent.append(self._handed)
        self._handed = steps
        if len(self._begun) + self._together() <= self._prefetch or not self._prefetch:
            self._planner.submit(Task(partial(self._plan_later, 0 if must_wait else HEAD_START_SECONDS)))

    def _together(self) -> int:
        """How many steps are begun at once."""
        return max(1, self._prefetch // 2) if self._assembler.shortcuts.takes_batches else 1

    def _plan_later(self, delay: float) -> None:
        time.sleep(delay)
        self._plan(self._prefetch)

    def _plan(self, most: int) -> None:
        with self._planning:
            try:
                self._spent.clear()
                together = self._together()
                while len(self._begun) + together <= most and not self._stop.is_set() and (first := self._ahead.pop()):
                    if together > 1 or self._assembler.shortcuts.takes_batches:
                        self._begin_burst(first, together)
                    else:
                        self._begin(first)
                if steps := self._handed or next((begun for begun, _ in list(self._begun)), []):
                    self._ahead.advance(steps[0].step.epoch, max(len(steps), together))
            except Exception as error:
                self._failure = error

    def _begin_burst(self, first: Planned, most: int) -> None:
        steps = [first]
        # A step would wait for the reads of those after it.
        while len(steps) < most and (following := self._ahead.pop_if_read(first)):
            steps.append(following)
        assemblies = [Assembly(self._assembler, one.step, one.windows, self._shares, self._stop) for one in steps]
        self._begun.extend(([planned], assembly) for planned, assembly in zip(steps, assemblies, strict=True))
        self._decoders.submit(Task(partial(burst.make, assemblies, self._decoders, self._threads)))

    def _begin(self, first: Planned) -> None:
        steps = [first]
        work: Assembly | bundle.Bundle
        if self._assembler.works_by_row:
            work = Assembly(self._assembler, first.step, first.windows, self._shares, self._stop)
        else:
            most = bundle.most_steps(first, len(self._assembler.keys)) if self._prefetch else 1
            while len(steps) < most and (following := self._ahead.pop_like(first)):
                steps.append(following)
            work = bundle.Bundle(self._assembler, steps)
        self._begun.append((steps, work))
        for task in work.tasks():
            self._decoders.submit(task)

    def stop(self) -> None:
        self._stop.set()
        self._planner.stop()
        for _, work in list(self._begun):
            work.abandon()
        self._readers.stop()
        self._decoders.stop()
        self._ahead.stop()


def _finished(planned: Planned, mixed: bool) -> list[FinishedWindow]:
    finished = []
    for draw, opened in zip(planned.step.draws, planned.windows, strict=True):
        window = draw.window
        # drop_last ends an epoch before its last window is used up. With `mix`, a pass goes on in the next epoch.
        cut_short = planned.last and not mixed and draw is planned.step.draws[-1]
        if (draw.stop == window.rows or cut_short) and not planned.step.padding:
            seconds = opened.held.load_seconds - opened.load_seconds_before
            finished.append(FinishedWindow(window.stream, window.index, window.count, draw.stop, seconds))
    return finished
