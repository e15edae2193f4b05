"""Making batches of tiles in the compiled decoder's threads, several at a time.

A thread that has just decoded, or slept, finds the interpreter gone from the processor's caches, and runs Python
several times slower. So one thread does the Python of several batches in a row, before and after their decoding.
"""

import math
from collections.abc import Sequence

import numpy as np

from spark_ml_data.loader.assemble import Assembly
from spark_ml_data.loader.frames import planar_shape
from spark_ml_data.loader.layout import Layout
from spark_ml_data.loader.workers import Workers

AHEAD_BYTES = 128 << 20
MOST_AHEAD = 16


def batches_ahead(layout: Layout, batch_size: int) -> int:
    """How many fit in AHEAD_BYTES, or 0 if their size is not known."""
    nbytes = 0
    for leaf in layout.pixels:
        if leaf.shape is None:
            return 0
        nbytes += math.prod(planar_shape(leaf, leaf.shape)) * np.dtype(leaf.dtype).itemsize
    return min(MOST_AHEAD, AHEAD_BYTES // max(1, nbytes * batch_size))


def make(assemblies: Sequence[Assembly], decoders: Workers, threads: int) -> None:
    """Rows that the compiled decoder leaves go to `decoders`."""
    try:
        for assembly in assemblies:
            assembly.queue(threads)
        # The last first, so that this thread wakes once.
        for assembly in reversed(assemblies):
            assembly.await_queued()
        for assembly in assemblies:
            for task in assembly.finish_or_tasks():
                decoders.submit(task)
    except BaseException as error:
        for assembly in assemblies:
            assembly.finished.cancel(error)
