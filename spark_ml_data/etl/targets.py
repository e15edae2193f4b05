"""Where a DataFrame is written: one interface over both table formats."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from spark_ml_data.etl.failures import unwrapped
from spark_ml_data.etl.sharing import require_shared
from spark_ml_data.schema.facts import merge_fields
from spark_ml_data.schema.fields import Field, field_of
from spark_ml_data.stores.base import Store
from spark_ml_data.stores.census import Census
from spark_ml_data.stores.locations import Location
from spark_ml_data.stores.snapshot import take_snapshot
from spark_ml_data.stores.survey import leaves
from spark_ml_data.stores.table import TableWrite


class Target(ABC):
    """One write to one table. Readers see all of it or none."""

    existing: Store | None = None
    """When appending, the table as it was before."""
    commits_on_write = False
    """Whether `write` changes the table already, so that it cannot be taken back."""

    def existing_fields(self) -> dict[str, Field | None]:
        return {name: field_of(column) for name, column in leaves(self.existing.schema)} if self.existing else {}

    def check_fields(self, fields: Mapping[str, Field]) -> None:
        """Refuses, before any work, fields that conflict with the table's."""
        for name, old in self.existing_fields().items():
            if old and name in fields:
                merge_fields(name, old, fields[name])

    def existing_keys(self, columns: Sequence[str]) -> DataFrame | None:
        """When appending to a table that has these columns, its values of them."""
        if self.existing is None or not set(columns) <= set(self.existing.schema.names):
            return None
        return self._read(pa.schema(map(self.existing.schema.field, columns)))

    @abstractmethod
    def _read(self, columns: pa.Schema) -> DataFrame: ...

    @abstractmethod
    def write(self, rows: DataFrame, options: Mapping[str, str]) -> None:
        """Writes one file per partition, with these options of Spark's Parquet writer."""

    @abstractmethod
    def commit(
        self,
        fields: Mapping[str, Field | None],
        *,
        source_column: str | None,
        unique: str | None,
        census: Census | None = None,
    ) -> None:
        """Ends the write, and records what was seen of the new rows."""


class ParquetTarget(Target):
    def __init__(self, spark: SparkSession, table: TableWrite) -> None:
        self._spark, self._table = spark, table
        self.existing = table.existing

    def _read(self, columns: pa.Schema) -> DataFrame:
        # The folder may also hold files of a write that was killed, whose rows are not in the table.
        location = self._table.location
        manifest = take_snapshot(location).manifest
        files = [(location / file.path).spark_pattern for file in manifest.index.files] if manifest else []
        return self._spark.read.schema(from_arrow_schema(columns)).parquet(*files)

    def write(self, rows: DataFrame, options: Mapping[str, str]) -> None:
        with unwrapped():
            rows.write.options(**options).mode("append").parquet(self._table.staging_url)

    def commit(
        self,
        fields: Mapping[str, Field | None],
        *,
        source_column: str | None,
        unique: str | None,
        census: Census | None = None,
    ) -> None:
        self._table.commit(fields, source_column=source_column, unique=unique, census=census)


@contextmanager
def open_target(spark: SparkSession, output: Location, *, format: str, mode: str) -> Iterator[Target]:
    if format == "delta":
        from spark_ml_data.etl.delta_target import DeltaTarget

        target = DeltaTarget(spark, output, mode)
        require_shared(spark, output)
        yield target
    else:
        with TableWrite(output, mode=mode) as table:
            require_shared(spark, output)
            yield ParquetTarget(spark, table)
