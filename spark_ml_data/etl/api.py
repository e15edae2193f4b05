"""The public functions that need Spark. They import it only when called, since loading must work without it."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from spark_ml_data.converter import Converter
from spark_ml_data.opening import open_dataset
from spark_ml_data.schema.declared import one_of, parse_fields
from spark_ml_data.stores.locations import Location, locate

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from spark_ml_data.sources.config import Config

FORMATS = ("parquet", "delta")
MODES = ("error", "overwrite", "append")
ON_ERROR = ("raise", "skip")

Url = str | os.PathLike[str]


def ingest(
    spark: "SparkSession",
    config: Url | Mapping[str, Any],
    output: Url,
    *,
    format: str = "parquet",
    mode: str = "error",
    sources: Iterable[str] | None = None,
    on_error: str = "raise",
) -> Converter:
    """Writes the config's sources as one table, and prints what it holds.

    `mode="append"` adds the `sources` named (default: all), and skips ids that the table has. `on_error="skip"`
    leaves out samples with a missing or bad file, and lists them. A failed ingest leaves the table as it was.
    """
    _check(format=format, mode=mode, on_error=on_error)
    from spark_ml_data.etl.failures import unwrapped
    from spark_ml_data.etl.ingestion import run_ingest

    location = _locate(spark, output)
    chosen = _config(spark, config).only(sources)
    with unwrapped():
        run_ingest(spark, chosen, location, format=format, mode=mode, skip=on_error == "skip")
    return open_dataset(location)


def read_sources(spark: "SparkSession", config: Url | Mapping[str, Any]) -> "DataFrame":
    """The rows that `ingest` would write, as a lazy DataFrame: files are paired and encoded by each action on it."""
    from spark_ml_data.etl.ingestion import lazy_rows

    return lazy_rows(spark, _config(spark, config))


def make_converter(
    df: "DataFrame | str",
    cache_dir: Url | None = None,
    *,
    format: str = "parquet",
    source_column: str | None = None,
    fields: Mapping[str, Any] | None = None,
) -> Converter:
    """A DataFrame, or the table of this name, as a cache that loaders read without Spark.

    An earlier cache is reused only if the query and its inputs are proved unchanged. `cache_dir` defaults to
    $SPARK_ML_DATA_CACHE_DIR, Spark's `spark.sparkMlData.cacheDir` or, on a local master, a folder in ~/.cache.
    `source_column` holds each row's source. `fields` declares kinds, as in `{"content": {"kind": "image"}}`.
    """
    _check(format=format)
    from spark_ml_data.etl.caching import cached
    from spark_ml_data.etl.writing import as_frame

    declared = parse_fields(fields or {}, where="fields")
    return cached(as_frame(df), cache_dir, format=format, source_column=source_column, fields=declared)


def write_dataset(
    df: "DataFrame | str",
    output: Url,
    *,
    format: str = "parquet",
    mode: str = "error",
    source_column: str | None = None,
    fields: Mapping[str, Any] | None = None,
) -> Converter:
    """Like `make_converter`, but writes a table to keep.

    `mode="append"` widens the schema with nulls, and leaves out rows whose `id` their source has in the table already.
    """
    _check(format=format, mode=mode)
    from spark_ml_data.etl.writing import as_frame, write_frame

    frame, declared = as_frame(df), parse_fields(fields or {}, where="fields")
    location = _locate(frame.sparkSession, output)
    write_frame(frame, location, format=format, mode=mode, source_column=source_column, fields=declared)
    return open_dataset(location)


def _locate(spark: "SparkSession", url: Url) -> Location:
    from spark_ml_data.etl.settings import as_spark_sees

    return as_spark_sees(spark, locate(url))


def _config(spark: "SparkSession", config: Url | Mapping[str, Any]) -> "Config":
    from spark_ml_data.sources.config import load_config

    return load_config(config if isinstance(config, Mapping) else _locate(spark, config))


def _check(**options: str) -> None:
    for name, value in options.items():
        one_of(name, value, {"format": FORMATS, "mode": MODES, "on_error": ON_ERROR}[name])
