"""One way to check and measure every loader of the field.

A contender is a context manager `open(task, data, **setting)`, which gives a function that starts an epoch.
"""

import ctypes
import gc
import importlib
import os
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


def _clocks() -> np.ndarray:
    return np.array([probes.cpu_seconds(), time.perf_counter()])


def _first_epoch(task: Task, epoch: Epochs, rows: int, seconds: float, began: np.ndarray) -> Pass:
    """Cut off `seconds` after its first batch. The wait for that batch then does not count against it."""
    batches = iter(epoch())
    keys, first, whole = [_keys(task, next(batches))], _clocks(), True
    for batch in batches:
        keys.append(_keys(task, batch))
        if time.perf_counter() > first[1] + seconds:
            whole = False
            break
    ended, ids = _clocks(), task.numbered(np.concatenate(keys))
    digests.require_once(ids, rows, whole=whole)
    cpu, taken = (ended - began) / len(ids) if whole else (ended - first) / (len(ids) - len(keys[0]))
    return Pass(1 / taken, cpu, first[1] - began[1], whole)


def _later_epochs(task: Task, epoch: Epochs, rows: int, seconds: float) -> list[Pass]:
    """With no pause between them, in which a loader could get ahead untimed."""
    clocks = [_clocks()]
    while len(clocks) < 2 or clocks[-1][1] < clocks[0][1] + seconds:
        if (count := sum(len(batch[task.columns[0]]) for batch in epoch())) != rows:
            raise digests.WrongRows(f"a later epoch has {count:,} rows, not {rows:,}")
        clocks.append(_clocks())
    passes = [Pass(rows / taken, cpu / rows, np.nan, True) for cpu, taken in np.diff(clocks, axis=0)]
    return passes[1:] or passes  # The first may have had such a start.


def _digested(task: Task, epoch: Epochs, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    keys, found, until = [], [], None
    for batch in epoch():
        keys.append(_keys(task, batch))
        found.append(digests.of_rows(batch, task.columns))
        until = until or time.perf_counter() + seconds
        if time.perf_counter() > until:
            break
    return task.numbered(np.concatenate(keys)), np.concatenate(found)


def _keep_freed_memory() -> None:
    """For peers: glibc would hand each large buffer back to the kernel, and fault in the next one page by page."""
    for option, name, size in ((-1, "TRIM", 2**28), (-3, "MMAP", 2**25)):
        ctypes.CDLL(None).mallopt(option, size)
        os.environ[f"MALLOC_{name}_THRESHOLD_"] = str(size)  # For workers that are not forks.


def _prepare(loader: str, task: dict[str, str]) -> tuple[Opener, Task]:
    warnings.filterwarnings("ignore", "This DataLoader will create|The given NumPy array is not writable")
    module, function = loader.split(".")
    if module != "our_read":
        _keep_freed_memory()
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
            first = _first_epoch(self.task, epoch, len(self.expected), self.longest, since)
            probes.warm(self.folder)
            if first.whole:
                later = _later_epochs(self.task, epoch, len(self.expected), seconds)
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
