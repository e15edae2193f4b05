"""petastorm's API on this package's engine. docs/petastorm.md lists where the two differ."""

from spark_ml_data.petastorm.errors import NoDataAvailableError
from spark_ml_data.petastorm.reader import make_batch_reader, make_reader
from spark_ml_data.petastorm.transform import TransformSpec

__all__ = ["NoDataAvailableError", "TransformSpec", "make_batch_reader", "make_reader"]
