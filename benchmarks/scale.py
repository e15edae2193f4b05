"""Five sources of 500,000 frames through ingest and a loader, and a plan for 10 billion rows."""

import functools
import sys

from benchmarks.harness import MIB, at_most, cached, call, show
from benchmarks.scale_files import SOURCES, write_sources

FRAMES = 500_000
RANKS = 8
PLANNED_ROWS = 10**10
PLANNED_RANKS = 1024
FLAT = 1.25
"""How much more memory the driver may take for ten times the rows."""


def _run(frames: int) -> dict[str, float]:
    folder = cached(f"scale-files-{frames}", functools.partial(write_sources, frames=frames))
    result: dict[str, float] = {}
    table = cached(
        f"scale-table-{frames}",
        lambda output: result.update(call("our_scale.ingest", folder=folder, output=output)),
        again=True,
    )
    read = call("our_scale.epoch", table=table, frames=frames, world_size=RANKS)
    if read["not_once"] or read["wrong"] or len(read["steps"]) != 1 or result["rows"] != frames * len(SOURCES):
        sys.exit(f"the loader did not give each of {frames * len(SOURCES):,} rows once, in equal steps: {read}")
    first = call("our_scale.first_batch", table=table, world_size=RANKS)
    result |= {f"epoch_{key}": read[key] for key in ("seconds", "cpu")} | {f"first_{k}": v for k, v in first.items()}
    return result | {"files": len(list(table.glob("*.parquet")))}


def scale(repeats: int) -> None:
    """Ingest and an epoch of 2.5 million tiny frames, against a tenth of them. One run each."""
    tenth, full = _run(FRAMES // 10), _run(FRAMES)
    measures = [
        ("ingest, seconds", "seconds", 1, 12),
        ("ingest, CPU seconds", "cpu", 1, 12),
        ("of these, the driver's Python", "driver_cpu", 1, None),
        ("the driver's Python, peak MiB", "python", MIB, FLAT),
        ("the driver's JVM, most live heap in MiB", "heap", MIB, FLAT),
        (f"an epoch on {RANKS} ranks in turn, seconds", "epoch_seconds", 1, 12),
        ("that epoch, CPU seconds", "epoch_cpu", 1, 12),
    ]
    rows = []
    for name, key, unit, limit in measures:
        ratio = full[key] / tenth[key]
        verdict = at_most(ratio, limit, "x") if limit else ""
        rows.append([name, f"{tenth[key] / unit:,.1f}", f"{full[key] / unit:,.1f}", f"{ratio:.2f}x", verdict])
    firsts = [f"{run['first_seconds']:.2f} ({run['first_cpu']:.2f})" for run in (tenth, full)]
    rows.append(["first batch, seconds (CPU)", *firsts, "", at_most(full["first_seconds"], 2, " s")])
    rows.append(
        ["footers opened by then", *(f"{run['first_footers']} of {run['files']}" for run in (tenth, full)), "", ""]
    )
    header = ["", f"{tenth['rows']:,} rows", f"{full['rows']:,} rows", "ratio", "target"]
    show("Five sources of tiny frames. Each id came exactly once, with its own pixels", header, rows)


def planning(repeats: int) -> None:
    """One rank's plan for 10 billion rows on 1,024 ranks. One run each."""
    rows = []
    starts = {"afresh": 0, "resumed": PLANNED_RANKS, "resumed from 768 ranks": 768}
    for blocks in (100_000, 1_000_000):
        for weights in (None, [0.37, 0.23, 0.19, 0.13, 0.08]):
            for start, saved in starts.items():
                sizes = {"rows": PLANNED_ROWS, "blocks": blocks, "world_size": PLANNED_RANKS}
                run = call("our_scale.plan", **sizes, weights=weights, resume_from=saved)
                times = [f"{run[key]:.2f}" for key in ("seconds", "cpu")]
                mix = "five weights" if weights else "none"
                rows.append([f"{blocks:,}", mix, start, *times, at_most(run["seconds"], 1, " s")])
    title = f"From {PLANNED_ROWS:,} rows' blocks to the rows of a first batch, on one of {PLANNED_RANKS:,} ranks"
    show(title, ["blocks", "mix", "start", "seconds", "CPU seconds", "target"], rows)
