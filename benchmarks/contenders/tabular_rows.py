"""The bare loop over Parquet files, and what all tabular contenders share."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from benchmarks.contenders.timing import Batch, layout, race

BATCH_SIZE = 1024


def describe(batch: Batch) -> dict[str, Any]:
    names = sorted(name for name in batch if name != "is_padding" and not name.endswith("_present"))
    ids = batch["id"].tolist()
    return {"layout": layout(batch, names), "shuffled": ids != sorted(ids)}


def _to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_list(column.type):
        return column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)
    return column.to_numpy()


def bare_loop(table: str, repeats: int) -> dict[str, Any]:
    """Shuffles inside each file only, and has no sharding, no nulls and no resume."""

    def epoch(threads: bool) -> Generator[Batch, None, None]:
        rng = np.random.default_rng(0)
        for path in sorted(Path(table).glob("*.parquet")):
            rows = pq.ParquetFile(path).read(use_threads=threads)
            order = rng.permutation(len(rows))
            columns = {name: _to_numpy(rows[name]).take(order, axis=0) for name in rows.column_names}
            for start in range(0, len(rows), BATCH_SIZE):
                yield {name: torch.from_numpy(values[start : start + BATCH_SIZE]) for name, values in columns.items()}

    return race(epoch, [{"threads": True}, {"threads": False}], key="id", repeats=repeats, describe=describe)
