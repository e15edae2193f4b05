"""What this host, or the container on it, has to give."""

import math
import os
from pathlib import Path

import numpy as np
import psutil

from spark_ml_data.loader.ranks import Ranks

CGROUP = Path("/sys/fs/cgroup")


def share_of_cores(ranks: Ranks) -> int:
    installed = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else installed
    shared = installed if ranks.bound else allowed
    quota = _limits("cpu.max") or _limits("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    if quota:
        shared = min(shared, math.ceil(quota[0] / quota[1]))
    return max(1, min(allowed, shared // ranks.local_size))


def free_memory() -> int:
    free: int = psutil.virtual_memory().available
    limit = _limits("memory.max") or _limits("memory/memory.limit_in_bytes")
    return min(free, limit[0] - psutil.Process().memory_info().rss) if limit else free


def _limits(*names: str) -> list[int]:
    """The numbers in these control-group files, or none where no limit is set."""
    try:
        words = [word for name in names for word in (CGROUP / name).read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(map(str.isdecimal, words)) else []


def keep_freed_memory() -> None:
    """Stops glibc from returning each spent buffer to the system, and then faulting in the next a page at a time.

    Once it has freed a block this large, it keeps twice as much. The block itself is never touched.
    """
    np.empty(31 << 20, np.uint8)
