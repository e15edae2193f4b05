"""The Spark settings that every writer gets."""

import os

from pyspark.sql import SparkSession

CORES = os.cpu_count() or 1
SETTINGS = {
    "spark.master": f"local[{CORES}]",
    "spark.driver.memory": "4g",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def builder() -> SparkSession.Builder:
    return SparkSession.builder.config(map=SETTINGS)
