"""From Spark to distributed training: one table, and a loader over each rank's own shard."""

from spark_ml_data.etl.api import ingest, read_sources

__all__ = ["ingest", "read_sources"]
