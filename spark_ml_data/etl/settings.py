"""A session's settings, which some platforms refuse to show or to change."""

import contextlib
import threading
from collections.abc import Iterator, Mapping

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from spark_ml_data.stores.locations import Location, locate

TIME_SETTINGS = {
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    # Spark 3.5 refuses a day before 1582 until it is told the calendar. This one is Arrow's.
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
}
"""For writing times that a loader reads as Spark does."""

_S3A_OPTIONS = {
    "endpoint": "endpoint_override",
    "endpoint.region": "region",
    "access.key": "access_key",
    "secret.key": "secret_key",
    "session.token": "session_token",
}

# Two threads that each saved and restored a setting could leave the other's value behind.
_overriding = threading.RLock()


def setting(spark: SparkSession, key: str) -> str | None:
    try:
        return spark.conf.get(key, None)
    except PySparkException:
        # Databricks serverless raises for a key that it does not list, default or not.
        return None


@contextlib.contextmanager
def overridden(spark: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    """Applies these settings for a while, as far as the platform allows. They may tune a result, never decide it."""
    with _overriding, contextlib.ExitStack() as restore:
        for key, value in settings.items():
            before = setting(spark, key)
            with contextlib.suppress(PySparkException):
                spark.conf.set(key, value)
                if before is None:
                    restore.callback(spark.conf.unset, key)
                else:
                    restore.callback(spark.conf.set, key, before)
        yield


def is_one_process(master: str) -> bool:
    return master.partition("[")[0] == "local"


def is_local(spark: SparkSession) -> bool:
    return is_one_process(setting(spark, "spark.master") or "unknown")


def as_spark_sees(spark: SparkSession, location: Location) -> Location:
    """The location with the endpoint and keys that Spark has for it, so that Python reaches the same bucket."""
    if location.scheme != "s3" or location.storage_options:
        return location

    def s3a(name: str) -> str | None:
        keys = (f"fs.s3a.bucket.{location.authority}.{name}", f"fs.s3a.{name}")
        values = (setting(spark, prefix + key) for key in keys for prefix in ("", "spark.hadoop."))
        return next(filter(None, values), None)

    options = {ours: value for name, ours in _S3A_OPTIONS.items() if (value := s3a(name))}
    if "://" not in options.get("endpoint_override", "://") and s3a("connection.ssl.enabled") == "false":
        options["scheme"] = "http"
    return locate(location, options)
