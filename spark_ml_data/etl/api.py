"""The public functions that need Spark. They import it only when called, since loading must work without it."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from spark_ml_data.converter import Converter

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
) -> "Converter":
    """Writes the config's sources as one table, and prints what it holds.

    `mode="append"` adds the `sources` named (default: all), and skips ids that the table has. `on_error="skip"`
    leaves out samples with a missing or bad file, and lists them. A failed ingest leaves the table as it was.
    """
    from spark_ml_data.converter import open_dataset
    from spark_ml_data.etl.ingestion import run_ingest
    from spark_ml_data.sources.config import load_config
    from spark_ml_data.stores.locations import locate

    _check(format=format, mode=mode, on_error=on_error)
    location = locate(output)
    run_ingest(spark, load_config(config).only(sources), location, format=format, mode=mode, skip=on_error == "skip")
    return open_dataset(location)


def read_sources(spark: "SparkSession", config: Url | Mapping[str, Any]) -> "DataFrame":
    """The rows that `ingest` would write, as a lazy DataFrame: files are paired and encoded by each action on it."""
    from spark_ml_data.etl.ingestion import lazy_rows
    from spark_ml_data.sources.config import load_config

    return lazy_rows(spark, load_config(config))


def _check(**options: str) -> None:
    for name, value in options.items():
        choices = {"format": FORMATS, "mode": MODES, "on_error": ON_ERROR}[name]
        if value not in choices:
            raise ValueError(f"{name} is {value!r}. Use one of: {', '.join(choices)}.")
