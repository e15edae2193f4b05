"""Stored schemas, and rows that are checked against one."""

import numpy as np
import pytest

from spark_ml_data.petastorm import make_reader
from spark_ml_data.petastorm.codecs import CompressedImageCodec
from spark_ml_data.petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row


def test_a_column_that_the_stored_schema_lacks_is_not_dropped_silently(dataset):
    url = dataset([1], [UnischemaField("id", np.int64, ())], id=[0], added=[1])
    with pytest.warns(UserWarning, match=r"lacks the columns \['added'\]"):
        make_reader(url)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({}, "no value for 'a'"),
        ({"a": np.zeros((2, 2), np.uint16), "b": 1}, "'b', which is not a field"),
        ({"a": np.zeros((2, 2))}, "uint16, not float64"),
        ({"a": np.zeros((2, 3), np.uint16)}, r"a value has \(2, 3\)"),
        ({"a": np.zeros((2, 2), np.uint16)}, "JPEG file does not keep"),
    ],
)
def test_a_row_that_does_not_fit_its_schema_is_refused(row, message):
    with pytest.raises(ValueError, match=message):
        dict_to_spark_row(Unischema("S", [UnischemaField("a", np.uint16, (None, 2), CompressedImageCodec("jpg"))]), row)
