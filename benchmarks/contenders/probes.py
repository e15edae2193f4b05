"""What a tree of processes costs, and control of the page cache. Linux only."""

import contextlib
import ctypes
import mmap
import os
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil


def _tree() -> list[psutil.Process]:
    return [(process := psutil.Process()), *process.children(recursive=True)]


def cpu_seconds() -> float:
    """Of this process and all below it, running or ended."""
    seconds = 0.0
    for process in _tree():
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


@dataclass
class Memory:
    """Proportional set size, in which a page shared by several processes counts once."""

    total: int = 0
    private: int = 0
    """Without mapped files, whose pages the kernel can take back."""

    def sample(self) -> None:
        kib = {"Pss": 0, "Pss_File": 0}
        for process in _tree():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
                for name, size in re.findall(r"^(Pss|Pss_File): +(\d+)", text, re.MULTILINE):
                    kib[name] += int(size)
        self.total = max(self.total, 1024 * kib["Pss"])
        self.private = max(self.private, 1024 * (kib["Pss"] - kib["Pss_File"]))

    @contextlib.contextmanager
    def watching(self, share: float) -> Iterator[None]:
        """Keeps the peaks. A sample walks every page table, so sampling is held to this `share` of one core."""
        done = threading.Event()

        def watch() -> None:
            pause = 0.05
            while not done.wait(pause):
                began = time.thread_time()
                self.sample()
                pause = (time.thread_time() - began) / share

        (watcher := threading.Thread(target=watch)).start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]


def cached_share(folder: Path) -> float:
    """The share of a folder's pages that are in the page cache."""
    mincore, cached, total = ctypes.CDLL(None, use_errno=True).mincore, 0, 0
    mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
    for path in _files(folder):
        data = np.memmap(path, mode="r")
        pages = np.zeros(-(-len(data) // mmap.PAGESIZE), np.uint8)
        if mincore(data.ctypes.data, len(data), pages.ctypes.data):
            raise OSError(ctypes.get_errno(), "mincore failed", str(path))
        cached, total = cached + np.count_nonzero(pages & 1), total + len(pages)
    return cached / total


def evict(folder: Path) -> bool:
    """Drops a folder from the page cache, and says whether it went. Mapped pages stay, as do those of a tmpfs."""
    for path in _files(folder):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return bool(cached_share(folder) < 0.01)


def warm(folder: Path) -> None:
    buffer = bytearray(2**20)
    for path in _files(folder):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
