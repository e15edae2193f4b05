"""Five sources of 500,000 frames through ingest and a loader, a table of as many real frames, and 10 billion rows."""

import functools
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import stereo
from benchmarks.contenders.stereo_files import CROP
from benchmarks.harness import MIB, cached, call, show, size_of
from benchmarks.scale_files import SOURCES, write_sources
from spark_ml_data.etl.parts import Parts
from spark_ml_data.stores.footers import DataFile
from spark_ml_data.stores.index import build_index
from spark_ml_data.stores.listing import OWN_FOLDER, visible_files
from spark_ml_data.stores.locations import locate
from spark_ml_data.stores.manifest import Manifest, manifest_name
from spark_ml_data.stores.parquet import ParquetStore
from spark_ml_data.stores.snapshot import part_name, take_snapshot

FRAMES = 500_000
RANKS = 8
ROWS_PER_BLOCK = 4
PLANNED_ROWS = 10**10
PLANNED_RANKS = 1024
GIL_RATE = 10_000
FLAT = 1.25
"""How much more memory the driver may take for ten times the rows."""


def _at_most(value: float, limit: float, unit: str) -> str:
    return f"{limit:g}{unit}: {'met' if value <= limit else 'MISSED'}"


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
        verdict = _at_most(ratio, limit, "x") if limit else ""
        rows.append([name, f"{tenth[key] / unit:,.1f}", f"{full[key] / unit:,.1f}", f"{ratio:.2f}x", verdict])
    firsts = [f"{run['first_seconds']:.2f} ({run['first_cpu']:.2f})" for run in (tenth, full)]
    rows.append(["first batch, seconds (CPU)", *firsts, "", _at_most(full["first_seconds"], 2, " s")])
    rows.append(
        ["footers opened by then", *(f"{run['first_footers']} of {run['files']}" for run in (tenth, full)), "", ""]
    )
    header = ["", f"{tenth['rows']:,} rows", f"{full['rows']:,} rows", "ratio", "target"]
    show("Five sources of tiny frames. Each id came exactly once, with its own pixels", header, rows)


def _link_long_table(folder: Path) -> None:
    """The stereo table with one file to a source, each linked until its source has FRAMES rows."""
    root, short = locate(folder), locate(stereo.table())
    manifest = take_snapshot(short).manifest
    assert manifest
    store, originals = ParquetStore(short, manifest.index, ""), root / "_originals"
    os.makedirs(originals.path)
    for source in range(len(store.sources)):
        rows = pa.concat_tables(store.scan(np.flatnonzero(store.blocks.source == source), store.schema.names))
        parts = Parts(originals, rows.schema, {}, 0)
        parts.keep(parts.write(source, rows.combine_chunks().to_batches(ROWS_PER_BLOCK)))
    index = build_index(originals, visible_files(originals), source_column="source")
    files, blocks = list[DataFile](), []
    for number, original in enumerate(index.files):
        own = index.blocks[:, index.blocks[0] == number]
        for _ in range(-(-FRAMES // own[2].sum())):
            blocks.append(np.vstack([np.full(own.shape[1], len(files)), own[1:]]))
            files.append(DataFile(part_name("0" * 16, len(files)), original.size))
            os.link((originals / original.path).path, folder / files[-1].path)
    table = np.hstack(blocks)
    # Distinct frames have distinct sizes, which the index cannot compress.
    table[3] += np.random.default_rng(0).integers(-(1 << 18), 1 << 18, table.shape[1])
    index = replace(index, schema=store.schema, files=tuple(files), blocks=table, samples={})
    (folder / OWN_FOLDER).mkdir()
    (folder / OWN_FOLDER / manifest_name(1)).write_bytes(Manifest(number=1, index=index).to_bytes())


def opening(repeats: int) -> None:
    """A rank's first batch from a table of 2.5 million real frames, whose files are links to five."""
    table = cached("scale-long-table", _link_long_table)
    manifest = take_snapshot(locate(table)).manifest
    assert manifest
    index, rows = manifest.index, []
    for world_size in (1, RANKS, PLANNED_RANKS):
        runs = [call("our_scale.first_batch", table=table, world_size=world_size, crop=CROP) for _ in range(repeats)]
        run = sorted(runs, key=lambda run: run["seconds"])[repeats // 2]
        times = [f"{run[key]:.2f}" for key in ("opening", "seconds", "cpu")]
        rows.append([f"{world_size:,}", *times, str(run["footers"]), _at_most(run["seconds"], 2, " s")])
    title = (
        f"First batch of crops from {index.blocks[2].sum():,} frames: "
        f"{sum(file.size for file in index.files) / 1e12:.1f} TB, {len(index.files):,} files, "
        f"{index.blocks.shape[1]:,} blocks, an index of {size_of(table / OWN_FOLDER) / MIB:.1f} MiB"
    )
    show(title, ["ranks", "seconds to open", "to the batch", "CPU seconds", "footers opened", "target"], rows)


def gil(repeats: int) -> None:
    """The time under the GIL for a crop of that table, and the rate that it allows on any number of cores."""
    table, rows = cached("scale-long-table", _link_long_table), []
    for batch_size in (8, 32):
        held = call("our_read.gil_seconds", table=table, batch_size=batch_size, crop=CROP, seconds=10 * repeats)
        verdict = f"{GIL_RATE:,}: {'met' if held * GIL_RATE <= 1 else 'MISSED'}"
        rows.append([str(batch_size), f"{held * 1e6:,.0f}", f"{1 / held:,.0f}", verdict])
    show("Time under the GIL", ["batch size", "µs a crop", "crops/s that this allows", "target"], rows)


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
                rows.append([f"{blocks:,}", mix, start, *times, _at_most(run["seconds"], 1, " s")])
    title = f"From {PLANNED_ROWS:,} rows' blocks to the rows of a first batch, on one of {PLANNED_RANKS:,} ranks"
    show(title, ["blocks", "mix", "start", "seconds", "CPU seconds", "target"], rows)
