"""petastorm's torch and TensorFlow loaders over a reader."""

import threading

import numpy as np
import pytest
import torch

from spark_ml_data.petastorm import make_reader
from spark_ml_data.petastorm.codecs import NdarrayCodec
from spark_ml_data.petastorm.pytorch import BatchedDataLoader, DataLoader, InMemBatchedDataLoader
from spark_ml_data.petastorm.unischema import UnischemaField
from spark_ml_data.petastorm.weighted_sampling_reader import WeightedSamplingReader
from tests.petastorm.reading import both_readers, ids


@both_readers
@pytest.mark.parametrize("loader", [DataLoader, InMemBatchedDataLoader])
@pytest.mark.parametrize(("rows", "epochs"), [(17, 1), (33, 1), (17, 3), (9, 16)])
def test_ranks_take_equally_many_batches(parquet, make, loader, rows, epochs):
    url = parquet([rows])
    readers = [make(url, cur_shard=shard, shard_count=2, num_epochs=epochs) for shard in range(2)]
    ranks = [[batch["id"].tolist() for batch in loader(reader, 8)] for reader in readers]
    assert len(ranks[0]) == len(ranks[1])
    assert sorted(id for rank in ranks for batch in rank for id in batch) == sorted(list(range(rows)) * epochs)


@both_readers
def test_the_shuffling_queue_mixes_row_groups_repeatably(parquet, make):
    def order():
        reader = make(url, shuffle_row_groups=False, seed=0)
        return torch.cat([batch["id"] for batch in BatchedDataLoader(reader, 8, shuffling_queue_capacity=50)]).tolist()

    url = parquet([10] * 20)
    assert order() == order()
    assert sorted(order()) == list(range(200))
    assert len({id // 10 for id in order()[:8]}) > 2


def test_a_loop_that_was_broken_off_starts_over_and_leaves_no_thread(parquet):
    before = set(threading.enumerate())
    with DataLoader(make_reader(parquet([4] * 20)), 3) as loader:
        next(iter(loader))
        assert sorted(id for batch in loader for id in batch["id"].tolist()) == list(range(80))
    assert set(threading.enumerate()) <= before


def test_null_and_ragged_arrays_reach_torch_as_lists(dataset):
    values = [np.ones(1, np.uint16), None, np.ones(3, np.uint16)]
    url = dataset([3], [UnischemaField("a", np.uint16, (None,), NdarrayCodec(), True)], a=values)
    (batch,) = DataLoader(make_reader(url), 3)
    assert [a if a is None else (a.dtype, len(a)) for a in batch["a"]] == [(torch.int32, 1), None, (torch.int32, 3)]


@pytest.mark.slow
@both_readers
def test_values_that_tensorflow_would_get_wrong_are_refused(parquet, make):
    import tensorflow as tf

    from spark_ml_data.petastorm.tf_utils import make_petastorm_dataset

    times = {"near": np.array([1, 2], "M8[us]"), "far": np.array(["2020-01-02", "9999-12-31"], "M8[us]")}
    url = parquet([2], big=[None, 2**60 + 1], **times)
    assert np.ravel([item.near for item in make_petastorm_dataset(make(url, ["near"]))]).tolist() == [1000, 2000]
    for name, cause in {"far": "1677 to 2262", "big": "beyond 2.53"}.items():
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            list(make_petastorm_dataset(make(url, [name])))


def test_a_mix_ends_with_its_first_reader_in_a_loader_too(parquet):
    def mix():
        np.random.seed(0)
        return WeightedSamplingReader([make_reader(url, shuffle_row_groups=False) for url in urls], [1, 9])

    urls = parquet([2], "few"), parquet([200], "many")
    expected = ids(mix())
    assert [id for batch in DataLoader(mix(), 16) for id in batch["id"].tolist()] == expected


def test_rows_beyond_the_capacity_are_not_left_out_silently(parquet):
    with pytest.warns(UserWarning, match="more rows than rows_capacity=4"):
        InMemBatchedDataLoader(make_reader(parquet([5])), rows_capacity=4)
