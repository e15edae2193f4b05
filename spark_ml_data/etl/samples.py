"""A config as DataFrames: its samples' paths, a count of them, and their encoded rows."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from spark_ml_data.etl import layout, tasks
from spark_ml_data.etl.failures import unwrapped
from spark_ml_data.etl.shipping import ship
from spark_ml_data.schema.fields import METADATA_KEY
from spark_ml_data.sources.config import Config
from spark_ml_data.sources.listing import SHARES, why_nothing_matches

_BYTES_PER_OPEN = 4096
"""What opening a file costs, as if it were that many more bytes to encode."""


@dataclass(frozen=True)
class Count:
    """What listing found of one source."""

    samples: int
    """Those still to be written."""
    known: int
    """Those that the table has already."""
    nbytes: int
    unpaired: int
    first_unpaired: str | None


def list_samples(spark: SparkSession, config: Config) -> DataFrame:
    """Rows of tasks.SAMPLES. Executors list and pair, so the driver holds no path."""
    ship(spark)
    return (
        spark.range(SHARES)
        .mapInArrow(partial(tasks.list_shares, config), from_arrow_schema(tasks.MATCHES))
        .repartition("source", "key")
        .sortWithinPartitions("source", "key")
        .mapInArrow(partial(tasks.pair_matches, config), from_arrow_schema(tasks.SAMPLES))
    )


def mark_known(samples: DataFrame, ids: DataFrame | None) -> DataFrame:
    """Adds the column `known`: whether a sample's id is among `ids`."""
    if ids is None:
        return samples.withColumn("known", F.lit(False))
    # A broadcast would take every id through the driver.
    marks = ids.distinct().withColumn("known", F.lit(True)).hint("merge")
    return samples.join(marks, "id", "left").withColumn("known", F.col("known").isNotNull())


def to_write(samples: DataFrame) -> DataFrame:
    return samples.where(F.col("id").isNotNull() & ~F.col("known")).select(tasks.SAMPLES.names)


def count_samples(samples: DataFrame, config: Config, *, skip: bool) -> list[Count]:
    """Counts each source, and raises what can be known before a pixel is read."""
    unpaired = F.col("id").isNull()
    new = ~unpaired & ~F.col("known")
    totals = samples.groupBy("source").agg(
        F.count_if(new).alias("samples"),
        F.count_if("known").alias("known"),
        F.sum(F.when(new, F.col("size")).otherwise(0)).alias("nbytes"),
        F.count_if(unpaired).alias("unpaired"),
        F.min(F.when(unpaired, F.array_max("paths"))).alias("first_unpaired"),
        F.count(F.when(new, F.col("problem"))).alias("problems"),
        F.min(F.when(new, F.col("problem"))).alias("problem"),
        F.collect_set(F.transform("paths", lambda path: path.isNotNull())).alias("matched"),
    )
    with unwrapped():
        found = {row.source: row for row in totals.collect()}

    for index, source in enumerate(config.sources):
        for file, spec in enumerate(source.files):
            if index not in found or not any(matched[file] for matched in found[index].matched):
                raise ValueError(
                    why_nothing_matches(source, file)
                    or f"source {source.name!r}: files match {spec.pattern.text!r} under {source.root} on the driver, "
                    "but not on the executors. Keep them on storage that all nodes share."
                )
    rows = [found[index] for index in range(len(config.sources))]
    for row in rows:
        if row.problems and not skip:
            raise ValueError(row.problem + f" {row.problems:,} samples of this source fail." * (row.problems > 1))
    return [Count(row.samples, row.known, row.nbytes, row.unpaired, row.first_unpaired) for row in rows]


def files_per_source(config: Config, counts: Sequence[Count]) -> list[int]:
    work = [
        count.nbytes + count.samples * len(source.files) * _BYTES_PER_OPEN
        for source, count in zip(config.sources, counts, strict=True)
    ]
    size = layout.file_bytes(sum(work))
    return [min(-(-share // size), count.samples) for share, count in zip(work, counts, strict=True)]


def shuffle_into_files(samples: DataFrame, files: Sequence[int]) -> DataFrame:
    """One partition per output file, each of one source. The order of rows depends on their ids alone."""
    first = F.lit([0, *itertools.accumulate(files)])[F.col("source")]
    count = F.lit(list(files))[F.col("source")]
    draw = F.shiftrightunsigned(F.xxhash64("id"), 32)
    placed = layout.place(samples, first + F.shiftright(draw * count, 32), sum(files))
    return placed.sortWithinPartitions(draw, "id")


def encode(samples: DataFrame, config: Config, *, skip: bool, listed: int | None = None) -> DataFrame:
    """The table's rows. With `listed`, also the rows of tasks.REPORT."""
    schema = tasks.table_schema(config)
    result = from_arrow_schema(schema if listed is None else schema.append(pa.field(tasks.REPORT, pa.string())))
    for name, field in config.fields.items():
        result[name].metadata = {METADATA_KEY: field.to_metadata()}
    return samples.mapInArrow(partial(tasks.encode_samples, config, skip, listed), result)
