"""petastorm's readers and torch loaders."""

import itertools
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from petastorm import TransformSpec, make_batch_reader, make_reader
from petastorm.pytorch import BatchedDataLoader, DataLoader, InMemBatchedDataLoader

from benchmarks.contenders import stereo_files as files
from benchmarks.contenders import tabular_rows
from benchmarks.contenders.timing import Batch, after_first_epoch, race

POOLS = [("thread", 1), ("thread", 2), ("thread", 4), ("process", 2)]


def stereo(folder: str, table: str, crop: list[int] | None, repeats: int) -> dict[str, Any]:
    """The sources are equally large, so a plain shuffle stands for an even mix and costs petastorm nothing."""

    def transform(row: dict[str, Any]) -> dict[str, Any]:
        region = files.random_region(row["left"].shape, crop, np.random.default_rng(row["index"]))
        cropped = {name: None if row[name] is None else row[name][region] for name in files.FIELDS}
        return files.as_delivered(cropped, crop) | {"index": row["index"]}

    def epoch(pool: str, workers: int) -> Generator[Batch, None, None]:
        options = {"reader_pool_type": pool, "workers_count": workers, "transform_spec": TransformSpec(transform)}
        with make_reader(f"file://{table}", seed=0, **options) as reader:
            if crop:
                yield from DataLoader(reader, files.BATCH_SIZE)
            else:  # Its DataLoader refuses an absent label.
                for rows in zip(*[reader] * files.BATCH_SIZE, strict=False):
                    yield files.collate_frames([row._asdict() for row in rows])

    def describe(batch: Batch) -> Any:
        frames = files.listing(folder)
        return files.describe(batch, [frames[index]["id"] for index in batch["index"]], crop)

    settings = [{"pool": pool, "workers": workers} for pool, workers in POOLS]
    return race(epoch, settings, key="index", repeats=repeats, trial_batches=23, describe=describe)


def tabular(table: str, repeats: int, across_files: bool) -> dict[str, Any]:
    def epoch(pool: str, workers: int, queue: int) -> Generator[Batch, None, None]:
        options = {"reader_pool_type": pool, "workers_count": workers, "shuffle_rows": not queue}
        with make_batch_reader(f"file://{table}", seed=0, **options) as reader:
            yield from BatchedDataLoader(reader, tabular_rows.BATCH_SIZE, shuffling_queue_capacity=queue)

    # Only its queue can put rows of two row groups in one batch, and only if it holds more than one.
    group = pq.read_metadata(next(Path(table).glob("*.parquet"))).row_group(0).num_rows
    queues = [group * 6 // 5, group * 2] if across_files else [0]
    settings = [{"pool": pool, "workers": workers, "queue": queue} for pool, workers in POOLS[1:] for queue in queues]
    return race(epoch, settings, key="id", repeats=repeats, trial_batches=500, describe=tabular_rows.describe)


def in_memory(table: str, rows: int, repeats: int) -> dict[str, Any]:
    with make_batch_reader(f"file://{table}", workers_count=2) as reader:
        options = {"num_epochs": 1 + repeats, "rows_capacity": rows, "shuffle": True}
        batches = iter(InMemBatchedDataLoader(reader, tabular_rows.BATCH_SIZE, **options))
        steps = -(-rows // tabular_rows.BATCH_SIZE)
        return after_first_epoch(lambda: itertools.islice(batches, steps), key="id", repeats=repeats)
