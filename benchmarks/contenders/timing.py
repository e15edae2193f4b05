"""One way to tune and time every contender."""

import itertools
import statistics
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import Any

Batch = dict[str, Any]
Epoch = Callable[..., Generator[Batch, None, None]]

# Short epochs are repeated for this long, so that a moment's noise weighs alike on fast and slow contenders.
LEAST_SECONDS = 8


def race(
    epoch: Epoch,
    settings: Sequence[dict[str, Any]],
    *,
    key: str,
    repeats: int,
    trial_batches: int | None = None,
    describe: Callable[[Batch], Any],
) -> dict[str, Any]:
    """Picks the fastest of `settings` in short trials, then gives its median rate over whole epochs.

    `epoch(**setting)` opens a loader and yields its batches, so opening is timed. `key` is any column of a batch.
    `describe` gets the first batch after the clock has stopped, for comparing what the contenders deliver.
    """

    def timed(setting: dict[str, Any], limit: int | None) -> tuple[float, int, Batch]:
        began = time.perf_counter()
        with closing(epoch(**setting)) as batches:
            if (first := next(batches, None)) is None:
                raise RuntimeError(f"an epoch with {setting} gave no rows. petastorm's may, now and then: run again.")
            rows = len(first[key]) + sum(len(batch[key]) for batch in itertools.islice(batches, limit))
            return rows / (time.perf_counter() - began), rows, first

    best = settings[0]
    timed(best, 1)  # Lazy imports are nobody's loading time.
    if len(settings) > 1:
        best = max(settings, key=lambda setting: timed(setting, trial_batches)[0])
    runs, until = [], time.perf_counter() + LEAST_SECONDS
    while len(runs) < repeats or time.perf_counter() < until:
        runs.append(timed(best, None))
    rate = statistics.median(rate for rate, _, _ in runs)
    return {"rate": rate, "rows": runs[0][1], "setting": best, "batch": describe(runs[0][2])}


def after_first_epoch(epoch: Callable[[], Iterable[Batch]], *, key: str, repeats: int) -> dict[str, Any]:
    """The median rate of an open loader's epochs, but for the first, which fills its cache."""
    rates = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        rows = sum(len(batch[key]) for batch in epoch())
        rates.append(rows / (time.perf_counter() - began))
    return {"rate": statistics.median(rates[1:]), "rows": rows}


def layout(batch: Batch, names: Sequence[str]) -> dict[str, str]:
    return {name: f"{batch[name].dtype}{list(batch[name].shape)}" for name in names}
