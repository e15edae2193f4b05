"""From a Spark DataFrame to torch or TensorFlow."""

from spark_ml_data.petastorm.spark.spark_dataset_converter import SparkDatasetConverter, make_spark_converter

__all__ = ["SparkDatasetConverter", "make_spark_converter"]
