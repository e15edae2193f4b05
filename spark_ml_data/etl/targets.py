"""Where a DataFrame is written: one interface over both table formats."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from spark_ml_data.etl.failures import unwrapped
from spark_ml_data.schema.fields import Field
from spark_ml_data.stores.locations import Location
from spark_ml_data.stores.snapshot import take_snapshot
from spark_ml_data.stores.table import TableWrite


class Target(ABC):
    """One write to one table. Readers see all of it or none."""

    @abstractmethod
    def existing_keys(self, columns: Sequence[str]) -> DataFrame | None:
        """When appending to a table that has these columns, its values of them."""

    @abstractmethod
    def write(self, rows: DataFrame, options: Mapping[str, str]) -> None:
        """Writes one file per partition, with these options of Spark's Parquet writer."""

    @abstractmethod
    def commit(self, fields: Mapping[str, Field], *, source_column: str | None, unique: str | None) -> None:
        """Ends the write, and records what was seen of the new rows."""


class ParquetTarget(Target):
    def __init__(self, spark: SparkSession, table: TableWrite) -> None:
        self._spark = spark
        self._table = table

    def existing_keys(self, columns: Sequence[str]) -> DataFrame | None:
        existing, location = self._table.existing, self._table.location
        if existing is None or not set(columns) <= set(existing.schema.names):
            return None
        # The folder may also hold files of a write that was killed, whose rows are not in the table.
        manifest = take_snapshot(location).manifest
        files = [(location / file.path).spark_pattern for file in manifest.index.files] if manifest else []
        stored = from_arrow_schema(pa.schema([existing.schema.field(name) for name in columns]))
        return self._spark.read.schema(stored).parquet(*files)

    def write(self, rows: DataFrame, options: Mapping[str, str]) -> None:
        with unwrapped():
            rows.write.options(**options).mode("append").parquet(self._table.staging_url)

    def commit(self, fields: Mapping[str, Field], *, source_column: str | None, unique: str | None) -> None:
        self._table.commit(dict(fields), source_column=source_column, unique=unique)


@contextmanager
def open_target(spark: SparkSession, output: Location, *, format: str, mode: str) -> Iterator[Target]:
    with TableWrite(output, mode=mode) as table:
        yield ParquetTarget(spark, table)
