import numpy as np
import pytest

from spark_ml_data.petastorm import make_batch_reader, make_reader

UNEVEN = [100, 7, 55, 1]
both_readers = pytest.mark.parametrize("make", [make_reader, make_batch_reader])


def ids(reader):
    with reader:
        return [int(id) for item in reader for id in np.atleast_1d(item.id)]
