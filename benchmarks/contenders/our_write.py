"""This package's writers."""

import time
from typing import Any

import spark_ml_data as smd
from benchmarks.contenders.session import SETTINGS, builder
from spark_ml_data.etl.session import job_session


def ingest(folder: str, output: str) -> dict[str, Any]:
    with builder().getOrCreate() as spark:
        began = time.perf_counter()
        smd.ingest(spark, f"{folder}/sources.yaml", output=output, mode="overwrite")
        return {"seconds": time.perf_counter() - began}


def convert(plain: str, output: str, format: str) -> None:
    with job_session(SETTINGS, delta=format == "delta") as spark:
        smd.write_dataset(spark.read.parquet(plain), output, format=format)
