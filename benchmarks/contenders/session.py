"""The Spark settings that every writer gets."""

import os

from pyspark.sql import SparkSession

CORES = os.cpu_count() or 1


def builder() -> SparkSession.Builder:
    settings = {"spark.driver.memory": "4g", "spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    return SparkSession.builder.master(f"local[{CORES}]").config(map=settings)
