"""The Spark that this environment has. tests/release/test_other_sparks.py runs some of these tests on others."""

import importlib.metadata


def spark_release():
    return tuple(map(int, importlib.metadata.version("pyspark").split(".")[:2]))


def has_delta():
    return spark_release() < (4, 3)
