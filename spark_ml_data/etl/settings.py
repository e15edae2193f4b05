"""Reading a session's settings, which some platforms refuse to show."""

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession


def setting(spark: SparkSession, key: str) -> str | None:
    try:
        return spark.conf.get(key, None)
    except PySparkException:
        # Databricks serverless raises for a key that it does not list, default or not.
        return None


def is_one_process(master: str) -> bool:
    return master.partition("[")[0] == "local"
