"""This package's writers."""

import time
from typing import Any

import spark_ml_data as smd
from benchmarks.contenders.session import builder


def ingest(folder: str, output: str) -> dict[str, Any]:
    with builder().getOrCreate() as spark:
        began = time.perf_counter()
        smd.ingest(spark, f"{folder}/sources.yaml", output=output, mode="overwrite")
        return {"seconds": time.perf_counter() - began}


def convert(plain: str, output: str, format: str) -> None:
    with builder().getOrCreate() as spark:
        smd.write_dataset(spark.read.parquet(plain), output, format=format)
