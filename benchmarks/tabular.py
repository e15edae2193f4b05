"""Numeric columns and embeddings, from Parquet and from Delta."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import at_least, cached, call, require_same, show, warm

FILES = 16
Columns = Callable[[np.random.Generator, int], dict[str, np.ndarray | pa.Array]]


def _numbers(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray | pa.Array]:
    floats = {f"f{n}": rng.standard_normal(rows, np.float32) for n in range(30)}
    return floats | {f"i{n}": rng.integers(0, 10 ** (n + 1), rows, np.int32) for n in range(9)}


def _embeddings(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray | pa.Array]:
    offsets = np.arange(rows + 1, dtype=np.int32) * 768
    return {"embedding": pa.ListArray.from_arrays(offsets, rng.standard_normal(rows * 768, np.float32))}


WORKLOADS: dict[str, tuple[int, Columns]] = {"numbers": (2_000_000, _numbers), "embeddings": (128_000, _embeddings)}


def plain(workload: str) -> Path:
    """The Parquet that the peers read fastest: no compression and no dictionaries."""
    total, columns = WORKLOADS[workload]

    def write(folder: Path) -> None:
        folder.mkdir()
        rows = total // FILES
        for n in range(FILES):
            table = pa.table({"id": np.arange(n * rows, (n + 1) * rows), **columns(np.random.default_rng(n), rows)})
            pq.write_table(table, folder / f"{n:02}.parquet", compression="none", use_dictionary=False)

    return cached(f"{workload}-plain", write)


def converted(workload: str, format: str = "parquet") -> Path:
    """The same rows, as `write_dataset` stores them."""
    return cached(
        f"{workload}-{format}",
        lambda output: call("our_write.convert", plain=plain(workload), output=output, format=format),
    )


def delta(repeats: int) -> None:
    """The numeric columns from Delta, against Parquet."""
    tables = [converted("numbers", format) for format in ("parquet", "delta")]
    warm(*tables)
    parquet, delta = (call("our_read.tabular", table=table, repeats=repeats) for table in tables)
    require_same("Delta", (delta["rows"], delta["batch"]), (parquet["rows"], parquet["batch"]))
    rows = [
        ["Parquet", f"{parquet['rate']:,.0f}", "", ""],
        ["Delta", f"{delta['rate']:,.0f}", *at_least(delta["rate"] / parquet["rate"], 0.9)],
    ]
    show("The 40 numeric columns, by table format", ["format", "rows/s", "against Parquet", "target"], rows)
