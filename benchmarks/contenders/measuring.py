"""One way to check and measure every loader of the field.

A contender is a context manager `open(task, data, **setting)`, which gives a function that starts an epoch.
"""

import gc
import importlib
import statistics
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.contenders import digests, probes
from benchmarks.contenders.tasks import TASKS, Task
from benchmarks.contenders.timing import Batch

Epochs = Callable[[], Iterable[Batch]]
Opener = Callable[..., AbstractContextManager[Epochs]]
CHECK_SECONDS = 1.5


class Pass(NamedTuple):
    rate: float
    cpu: float
    """Seconds a row."""
    first: float
    whole: bool


def _keys(task: Task, batch: Batch) -> np.ndarray:
    keys = batch[task.key] if task.key in batch else batch["id"]
    return np.array(keys) if isinstance(keys, list) else keys.numpy().copy()


def _clocks() -> tuple[float, float]:
    return probes.cpu_seconds(), time.perf_counter()


def _timed(task: Task, epoch: Epochs, rows: int, seconds: float, since: tuple[float, float] | None = None) -> Pass:
    """An epoch, cut off `seconds` after its first batch. The wait for that batch then does not count against it."""
    cpu, began = since or _clocks()
    batches = iter(epoch())
    keys, first, whole = [_keys(task, next(batches))], time.perf_counter(), True
    for batch in batches:
        keys.append(_keys(task, batch))
        if time.perf_counter() > first + seconds:
            whole = False
            break
    ended, cpu = time.perf_counter(), probes.cpu_seconds() - cpu
    ids = task.numbered(np.concatenate(keys))
    digests.require_once(ids, rows, whole=whole)
    rate = len(ids) / (ended - began) if whole else (len(ids) - len(keys[0])) / (ended - first)
    return Pass(rate, cpu / len(ids), first - began, whole)


def _digested(task: Task, epoch: Epochs, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    keys, found, until = [], [], None
    for batch in epoch():
        keys.append(_keys(task, batch))
        found.append(digests.of_rows(batch, task.columns))
        until = until or time.perf_counter() + seconds
        if time.perf_counter() > until:
            break
    return task.numbered(np.concatenate(keys)), np.concatenate(found)


def _prepare(loader: str, task: dict[str, str]) -> tuple[Opener, Task]:
    warnings.filterwarnings("ignore", "This DataLoader will create|The given NumPy array is not writable")
    module, function = loader.split(".")
    return getattr(importlib.import_module(f"benchmarks.contenders.{module}"), function), TASKS[task["workload"]](
        **task
    )


def reference(loader: str, task: dict[str, str], data: str, setting: dict[str, Any], output: str) -> None:
    """Saves the digest of every row, by id."""
    opener, work = _prepare(loader, task)
    with opener(replace(work, central=True), data, **setting) as epoch:
        ids, found = _digested(work, epoch, np.inf)
    digests.require_once(ids, len(ids), whole=True)
    Path(output).mkdir()
    np.save(Path(output, "digests.npy"), found[np.argsort(ids)])


@dataclass
class _Contender:
    """Each method opens a loader of its own, and lets go of it."""

    opener: Opener
    task: Task
    folder: Path
    setting: dict[str, Any]
    expected: np.ndarray
    longest: float

    def _open(self, *, central: bool = False) -> AbstractContextManager[Epochs]:
        return self.opener(replace(self.task, central=central), str(self.folder), **self.setting)

    def check(self, seconds: float) -> int:
        with self._open(central=True) as epoch:
            ids, found = _digested(self.task, epoch, seconds)
        digests.require_equal(ids, found, self.expected)
        return len(ids)

    def first_batch(self) -> float:
        began = time.perf_counter()
        with self._open() as epoch:
            batches = iter(epoch())
            next(batches)
            return time.perf_counter() - began

    def epochs(self, seconds: float, memory: probes.Memory) -> tuple[Pass, list[Pass]]:
        """The first, opening included. Then, unless that was cut off, warm ones for so many seconds."""
        since, later = _clocks(), []
        with memory.watching(0.01), self._open() as epoch:
            first = _timed(self.task, epoch, len(self.expected), self.longest, since)
            probes.warm(self.folder)
            until = time.perf_counter() + seconds
            while (later[-1].whole and time.perf_counter() < until) if later else first.whole:
                later.append(_timed(self.task, epoch, len(self.expected), self.longest))
            memory.sample()
        return first, later

    def warm_epochs(self, seconds: float) -> list[Pass]:
        gc.collect()
        first, later = self.epochs(seconds, probes.Memory())
        return later or [first]


def run(
    loader: str,
    task: dict[str, str],
    data: str,
    settings: list[dict[str, Any]],
    reference: str,
    seconds: float,
    longest: float | None,
) -> dict[str, Any]:
    """Measures the fastest of `settings`. Warm epochs are repeated for `seconds`, and none runs past `longest`."""
    expected, memory, folder = np.load(Path(reference, "digests.npy")), probes.Memory(), Path(data)
    contender = _Contender(*_prepare(loader, task), folder, settings[0], expected, longest or np.inf)
    probes.warm(folder)
    trials = []
    if len(settings) > 1:
        trials = [{"setting": one, **_summary(replace(contender, setting=one).warm_epochs(1))} for one in settings]
        contender.setting = max(trials, key=lambda trial: trial["rate"])["setting"]

    gc.collect()  # Ends the last loader's workers, and frees its maps.
    # Untimed, so it also takes the lazy imports. Its slow consumer lets the loader fill every queue.
    with memory.watching(0.2):
        checked = contender.check(CHECK_SECONDS if longest else np.inf)
    gc.collect()
    first = contender.first_batch()
    gc.collect()
    evicted = probes.evict(folder)
    cold, passes = contender.epochs(seconds, memory)
    return {
        "setting": contender.setting,
        "trials": trials,
        "checked": checked,
        "rows": len(expected),
        # Some loaders cannot start again after an epoch that was cut off.
        "warm": _summary(passes or contender.warm_epochs(seconds)) | {"first": first},
        "cold": cold._asdict() if evicted else None,
        "memory": memory.total,
        "private_memory": memory.private,
    }


def _summary(passes: list[Pass]) -> dict[str, Any]:
    rate, cpu = statistics.median(one.rate for one in passes), statistics.fmean(one.cpu for one in passes)
    return {"rate": rate, "cpu": cpu, "whole": passes[-1].whole}
