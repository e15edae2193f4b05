"""Numeric columns and embeddings, from Parquet and from Delta."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import at_least, cached, call, require_same, show, show_rates, warm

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


def _compare(title: str, workload: str, repeats: int, targets: tuple[float | None, float | None]) -> None:
    warm(plain(workload), converted(workload))
    ours = call("our_read.tabular", table=converted(workload), repeats=repeats)
    theirs = {"table": plain(workload), "repeats": repeats}
    peers = {
        "petastorm BatchedDataLoader": (call("petastorm_read.tabular", **theirs, across_files=True), targets[0]),
        "the same, shuffling only inside a file": (call("petastorm_read.tabular", **theirs, across_files=False), None),
        "bare pyarrow and NumPy loop": (call("tabular_rows.bare_loop", **theirs), targets[1]),
        "spark_ml_data, on the peers' files": (call("our_read.tabular", **theirs), None),
    }
    for name, (result, _) in peers.items():
        require_same(name, result["batch"], ours["batch"])
    show_rates(title, ours, peers)


def tabular(repeats: int) -> None:
    """40 numeric columns, against petastorm and a bare loop."""
    _compare("2 million rows of 40 numeric columns, shuffled, in batches of 1,024", "numbers", repeats, (5, 0.75))


def embeddings(repeats: int) -> None:
    """A column of 768 floats, against the same peers."""
    _compare("128,000 embeddings of 768 floats, shuffled, in batches of 1,024", "embeddings", repeats, (None, None))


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
