"""From Spark to distributed training: one table, and a loader over each rank's own shard."""

from spark_ml_data.converter import Converter, open_dataset, union
from spark_ml_data.etl.api import ingest, make_converter, read_sources, write_dataset

__all__ = ["Converter", "ingest", "make_converter", "open_dataset", "read_sources", "union", "write_dataset"]
