"""One petastorm program on one dataset, with real petastorm and with only its imports changed."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import at_least, cached, call, require_same, show, warm
from benchmarks.tabular import WORKLOADS
from tools.shell import ROOT

IMAGES = 2_400
ROWS = 96_000
FILES = 8


def _compare(title: str, program: str, table: Path, repeats: int, target: float) -> None:
    def cells(result: dict[str, Any]) -> list[str]:
        setting = ", ".join(f"{key}={value}" for key, value in result["setting"].items())
        return [setting or "defaults", f"{result['rate']:,.0f}"]

    warm(table)
    ours, theirs = (call(f"{side}_programs.{program}", table=table, repeats=repeats) for side in ("our", "petastorm"))
    require_same("petastorm", (theirs["rows"], theirs["batch"]), (ours["rows"], ours["batch"]))
    rows = [
        ["spark_ml_data.petastorm", *cells(ours), "", ""],
        ["petastorm", *cells(theirs), *at_least(ours["rate"] / theirs["rate"], target)],
    ]
    show(title, ["import", "best setting", "rows/s", "ours against it", "target"], rows)


def png(repeats: int) -> None:
    """make_reader and DataLoader on PNG rows, against real petastorm."""
    samples = Path(os.environ.get("SPARK_ML_DATA_SAMPLES", ROOT.parent / "shared" / "samples")) / "stereo"
    table = cached(
        "petastorm-png", lambda output: call("petastorm_programs.write", samples=samples, output=output, rows=IMAGES)
    )
    _compare(f"{IMAGES:,} PNG images of 224 x 224 that petastorm wrote, in batches of 32", "png", table, repeats, 1.3)


def converter(repeats: int) -> None:
    """The converter's default torch loader on 40 numeric columns, against real petastorm."""

    def write(folder: Path) -> None:
        folder.mkdir()
        rows = ROWS // FILES
        for n in range(FILES):
            columns = WORKLOADS["numbers"][1](np.random.default_rng(n), rows)
            table = pa.table({"id": np.arange(n * rows, (n + 1) * rows), **columns})
            pq.write_table(table, folder / f"{n}.parquet", compression="none", use_dictionary=False)

    title = f"{ROWS:,} rows of 40 numeric columns through make_torch_dataloader, in batches of 32"
    _compare(title, "tabular", cached("petastorm-numbers", write), repeats, 10)
