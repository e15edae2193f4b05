"""This package's loader, with its default settings."""

import ctypes
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

import spark_ml_data as smd
from benchmarks.contenders import stereo_files as files
from benchmarks.contenders import tabular_rows
from benchmarks.contenders.measuring import Epochs
from benchmarks.contenders.tasks import PHOTO_SIDE, Task
from benchmarks.contenders.timing import Batch, race

_PR_SET_PTRACER = 0x59616D61
_SAMPLES_A_SECOND = 250


@contextmanager
def loader(task: Task, data: str, **options: Any) -> Iterator[Epochs]:
    side = (PHOTO_SIDE, PHOTO_SIDE)
    options |= {
        "crops": {"mix": "even", "crop": tuple(files.CROP)},
        "frames": {"mix": "even"},
        "photos": {"resize": side},
        "photo-crops": {"crop": side},
    }.get(task.workload, {})
    columns = list(dict.fromkeys(["id", *task.columns]))
    shuffle = not (task.central and "crop" in options)
    with smd.open_dataset(data).dataloader(task.batch_size, columns=columns, shuffle=shuffle, **options) as batches:
        yield lambda: batches


def remote(table: str, crop: list[int], repeats: int, storage_options: dict[str, Any]) -> dict[str, Any]:
    """A run opens its table once, so that is timed apart. Each epoch starts a new loader, with nothing read ahead."""
    smd.open_dataset(table, storage_options=storage_options)
    began = time.perf_counter()
    converter = smd.open_dataset(table, storage_options=storage_options)
    opening = time.perf_counter() - began

    def epoch() -> Generator[Batch, None, None]:
        with converter.dataloader(files.BATCH_SIZE, mix="even", crop=tuple(crop)) as loader:
            yield from loader

    return race(epoch, [{}], key="id", repeats=repeats, describe=lambda _: None) | {"opening": opening}


def tabular(table: str, repeats: int) -> dict[str, Any]:
    def epoch() -> Generator[Batch, None, None]:
        with smd.open_dataset(table).dataloader(tabular_rows.BATCH_SIZE) as loader:
            yield from loader

    return race(epoch, [{}], key="id", repeats=repeats, describe=tabular_rows.describe)


def gil(table: str, batch_size: int, seconds: int, **options: Any) -> dict[str, float]:
    """The rate, and then the seconds for which a row holds the GIL, as py-spy samples them."""

    def take(seconds: float) -> int:
        until, rows = time.perf_counter() + seconds, 0
        while time.perf_counter() < until:
            next(batches)
            rows += batch_size
        return rows

    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(os.getpid()))  # Lets our own child read our memory.
    spy = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking", "--pid", str(os.getpid())]
    spy += ["--rate", str(_SAMPLES_A_SECOND), "--duration", str(seconds), "--format", "raw", "--output", "stacks"]
    with smd.open_dataset(table).dataloader(batch_size, mix="even", **options) as loader:
        next(batches := iter(loader))
        take(1)
        rate = take(seconds / 3) / (seconds / 3)
        with subprocess.Popen(spy, stdout=subprocess.PIPE, text=True) as sampler:
            rows = take(seconds)
            report = sampler.communicate()[0]
    # A stack that changed while it was read is an error to py-spy, and also a sign of running Python.
    [counts] = re.findall(r"Samples: (\d+) Errors: (\d+)", report)
    return {"rate": rate, "held": sum(map(int, counts)) / _SAMPLES_A_SECOND / rows}


def memory(table: str, copies: int, window: int, prefetch: int, crop: list[int]) -> dict[str, int]:
    """How far resident memory grows over an epoch of `copies` of the table as one dataset."""
    import pandas  # noqa: F401 - pyarrow loads it on first use, where it is installed.
    import torch  # noqa: F401 - and the loader loads this.

    process, done = psutil.Process(), threading.Event()
    before = peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    converter = smd.union({f"copy{n}": smd.open_dataset(table) for n in range(copies)})
    options = {"mix": "even", "crop": tuple(crop), "shuffle_window": window, "prefetch": prefetch}
    with converter.dataloader(files.BATCH_SIZE, **options) as loader:
        for step, batch in enumerate(loader):
            batch_bytes = sum(batch[name].nbytes for name in files.FIELDS)
            if step % 50 == 0:
                done.wait(0.5)  # A slow training step lets reading get as far ahead as it may.
    done.set()
    return {"rows": len(converter), "before": before, "growth": peak - before, "batch_bytes": batch_bytes}
