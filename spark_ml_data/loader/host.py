"""What this host, or the container on it, has to give."""

import math
import os
from pathlib import Path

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
