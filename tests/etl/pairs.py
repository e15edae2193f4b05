"""For a costly test: each kind of session and each format once. Tests of one code path take both marks between them."""

import pytest


def _pairs(*pairs):
    return pytest.mark.parametrize("spark_and_format", pairs, indirect=True, ids="-".join)


delta_by_connect = _pairs(("classic", "parquet"), ("connect", "delta"))
delta_by_classic = _pairs(("connect", "parquet"), ("classic", "delta"))
