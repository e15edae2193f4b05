"""Where a loader's time goes."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

# Below this share of the time, waiting is not worth tuning.
NEGLIGIBLE_WAIT = 0.05

Sums = dict[str, Any]
"""Counts and seconds, named as in Stats."""


@dataclass(frozen=True, kw_only=True)
class Part:
    """One window that the trainer has finished, as `on_part` gets it."""

    index: int
    count: int
    rows: int
    load_seconds: float
    """Spent reading it, summed over threads."""
    wait_seconds: float
    """For which the trainer waited for batches meanwhile."""
    total_seconds: float
    source: str | None
    """With `mix`, each source has parts of its own."""


@dataclass(frozen=True, kw_only=True)
class Stats:
    """One rank's totals since its loader was made. Printed, it names the bottleneck and what would help."""

    batches: int
    rows: int
    """Handed out, padding aside."""
    rows_per_source: dict[str, int]
    seconds: float
    """Spent inside loops over the loader, the trainer's own work included."""
    wait_seconds: float
    """The part of `seconds` for which the trainer waited for a batch."""
    read_seconds: float
    """This and the next two are summed over threads, and include work done ahead."""
    decode_seconds: float
    transform_seconds: float
    bytes_read: int
    """From the store, as Arrow with cells still encoded."""
    blocks_read: int
    cache_hits: int
    """Block reads that the cache served."""
    bottleneck: str
    """One of training, reading, decoding and transforming."""
    advice: str

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds if self.seconds else 0.0

    def __str__(self) -> str:
        sources = ", ".join(f"{name} {rows:,}" for name, rows in self.rows_per_source.items())
        return (
            f"{self.rows:,} rows in {self.seconds:.1f} s ({self.rows_per_second:,.0f} rows/s): {sources}\n"
            f"read {self.bytes_read / 2**20:,.1f} MiB in {self.blocks_read:,} blocks; {self.cache_hits:,} cache hits\n"
            f"reading {self.read_seconds:.2f} s, decoding {self.decode_seconds:.2f} s, "
            f"transforming {self.transform_seconds:.2f} s; the trainer waited {self.wait_seconds:.2f} s\n"
            f"bottleneck: {self.bottleneck}. {self.advice}"
        )


class Meter:
    """Sums that many threads add to."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sums: Sums = {}

    def add(self, **amounts: float) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._sums[name] = self._sums.get(name, 0) + amount

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.add(**{name: time.perf_counter() - began})

    def sums(self) -> Sums:
        with self._lock:
            return self._sums.copy()


def summarise(
    parts: list[Sums], rows_per_source: dict[str, int], *, threads: int, readers: int, cache: str | None, helper: bool
) -> Stats:
    sums: Sums = Counter()
    for part in parts:
        sums.update(part)
    busy = {
        "reading": sums["read_seconds"] / readers,
        "decoding": sums["decode_seconds"] / threads,
        "transforming": sums["transform_seconds"] / threads,
    }
    keeps_up = sums["wait_seconds"] <= NEGLIGIBLE_WAIT * sums["seconds"]
    bottleneck = "training" if keeps_up else max(busy, key=busy.__getitem__)
    more_threads = f"raise threads= (now {threads}) if cores are idle"
    advice = {
        "training": "The loader keeps up.",
        "reading": "Read fewer columns=" + ("." if cache else ", or read once with cache='memory' or cache='disk'."),
        "decoding": f"Use a smaller crop=, {more_threads}"
        + ("." if cache == "device" else ", or decode once with cache='device'."),
        "transforming": f"Move work to batch_transform=, {more_threads}"
        + ("." if helper else ", or take it off the trainer's GIL with helper_process=True."),
    }
    seconds = ("seconds", "wait_seconds", "read_seconds", "decode_seconds", "transform_seconds")
    return Stats(
        rows=sum(rows_per_source.values()),
        rows_per_source=rows_per_source,
        bottleneck=bottleneck,
        advice=advice[bottleneck],
        **{name: sums[name] for name in ("batches", "bytes_read", "blocks_read", "cache_hits", *seconds)},
    )
