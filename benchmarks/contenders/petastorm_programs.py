"""Programs of petastorm's users. our_programs.py runs this same text with its imports changed."""

import zlib
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
from petastorm import make_reader
from petastorm.codecs import CompressedImageCodec, ScalarCodec
from petastorm.etl.dataset_metadata import materialize_dataset
from petastorm.pytorch import DataLoader
from petastorm.spark import SparkDatasetConverter, make_spark_converter
from petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row
from PIL import Image
from pyspark.sql.types import LongType

from benchmarks.contenders.session import CORES, builder
from benchmarks.contenders.timing import Batch, layout, race

SIDE = 224
SCHEMA = Unischema(
    "Images",
    [
        UnischemaField("id", np.int64, (), ScalarCodec(LongType()), False),
        UnischemaField("image", np.uint8, (SIDE, SIDE, 3), CompressedImageCodec("png"), False),
    ],
)
POOLS = [("thread", 10), ("thread", 4), ("thread", 2), ("process", 2)]


def write(samples: str, output: str, rows: int) -> None:
    """Random crops of the sample frames."""

    def encode(ids: Any) -> Any:
        images = (Image.open(path) for path in sorted(Path(samples).rglob("*.png")))
        frames = [np.asarray(image) for image in images if image.mode == "RGB" and min(image.size) > SIDE]
        for id in ids:
            frame = frames[id % len(frames)]
            top, left = np.random.default_rng(id).integers(np.array(frame.shape[:2]) - SIDE)
            yield dict_to_spark_row(SCHEMA, {"id": id, "image": frame[top : top + SIDE, left : left + SIDE]})

    with builder().getOrCreate() as spark, materialize_dataset(spark, f"file://{output}", SCHEMA, row_group_size_mb=8):
        encoded = spark.sparkContext.parallelize(range(rows), CORES).mapPartitions(encode)
        table = spark.createDataFrame(encoded, SCHEMA.as_spark_schema())
        table.write.option("compression", "uncompressed").parquet(f"file://{output}")


def _summed(batches: Generator[Batch, None, None]) -> dict[str, Any]:
    """What an epoch delivers, whatever its order."""
    total = 0
    for batch in batches:
        columns = [batch[name].numpy() for name in sorted(batch)]
        total += sum(zlib.crc32(b"".join(value.tobytes() for value in row)) for row in zip(*columns, strict=True))
    return {"layout": layout(batch, sorted(batch)), "checksum": total}


def png(table: str, repeats: int) -> dict[str, Any]:
    def epoch(pool: str, workers: int) -> Generator[Batch, None, None]:
        with DataLoader(make_reader(f"file://{table}", reader_pool_type=pool, workers_count=workers), 32) as loader:
            yield from loader

    settings = [{"pool": pool, "workers": workers} for pool, workers in POOLS]
    result = race(epoch, settings, key="id", repeats=repeats, describe=len)
    return result | {"batch": _summed(epoch(**result["setting"]))}


def tabular(table: str, repeats: int) -> dict[str, Any]:
    with builder().config(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF, Path.cwd().as_uri()).getOrCreate():
        converter = make_spark_converter(f"file://{table}")

    def epoch(workers: int) -> Generator[Batch, None, None]:
        with converter.make_torch_dataloader(num_epochs=1, workers_count=workers) as loader:
            yield from loader

    result = race(epoch, [{"workers": 4}, {"workers": 1}], key="id", repeats=repeats, trial_batches=400, describe=len)
    return result | {"batch": _summed(epoch(**result["setting"]))}
