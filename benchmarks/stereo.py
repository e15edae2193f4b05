"""Five stereo sources: ingest, size and memory."""

import json
import os
import statistics
from pathlib import Path

from benchmarks.contenders.stereo_files import CROP
from benchmarks.frames import grow
from benchmarks.harness import MIB, at_least, cached, call, show, size_of, warm

WRITERS = {"spark_ml_data": "our_write.ingest", "petastorm": "petastorm_write.ingest"}
PREFETCH = 4
MEMORY_BASE = 128 * MIB


def sources() -> Path:
    return cached("stereo-files", grow)


def table(writer: str = "spark_ml_data") -> Path:
    return cached(f"stereo-{writer}", lambda output: call(WRITERS[writer], folder=sources(), output=output))


def ingest(repeats: int) -> None:
    """Time to write the table, and its size. The writers take turns, each time in a new session."""
    folder, seconds = sources(), {writer: [] for writer in WRITERS}
    for writer, target in [*WRITERS.items()] * repeats:

        def write(output: Path, writer: str = writer, target: str = target) -> None:
            os.sync()  # Or this writer would share the disk with the last.
            warm(folder)
            seconds[writer].append(call(target, folder=folder, output=output)["seconds"])

        cached(f"stereo-{writer}", write, again=True)
    ours, theirs = map(statistics.median, seconds.values())
    rows = [["spark_ml_data", f"{ours:.1f}", "", ""], ["petastorm", f"{theirs:.1f}", *at_least(theirs / ours, 2)]]
    show("Ingest of 600 frames, on a started Spark session", ["writer", "seconds", "ours against it", "target"], rows)

    files = size_of(folder)
    sizes = {
        "source files": files,
        "the sample files, repeated as they are": json.loads((folder / "original_bytes.json").read_text()),
        **{writer: size_of(table(writer)) for writer in WRITERS},
    }
    verdict = {"spark_ml_data": f"at most 1: {'met' if sizes['spark_ml_data'] <= files else 'MISSED'}"}
    rows = [[name, f"{size / MIB:,.0f}", f"{size / files:.2f}", verdict.get(name, "")] for name, size in sizes.items()]
    show("Size on disk", ["stored as", "MiB", "against the source files", "target"], rows)


def memory(repeats: int) -> None:
    """A rank's peak memory against its bound, at two dataset sizes and two windows. One run each."""
    rows = []
    for window in (64 * MIB, 512 * MIB):
        for copies in (1, 8):
            result = call("our_read.memory", table=table(), copies=copies, window=window, prefetch=PREFETCH, crop=CROP)
            bound = 2 * window + PREFETCH * result["batch_bytes"] + MEMORY_BASE
            sizes = [f"{size / MIB:,.0f}" for size in (copies * size_of(table()), window, result["growth"], bound)]
            rows.append([f"{result['rows']:,}", *sizes, "met" if result["growth"] <= bound else "MISSED"])
    title = (
        f"Peak resident memory above the {result['before'] / MIB:.0f} MiB of imports, in MiB. "
        f"The bound is 2 windows + {PREFETCH} batches + {MEMORY_BASE // MIB}"
    )
    show(title, ["rows", "dataset", "window", "peak", "bound", "target"], rows)
