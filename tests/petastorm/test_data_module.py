import itertools

import pytest


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("transform", [None, lambda row: {"id": row["id"] + 100}], ids=["batches", "rows"])
def test_the_estimators_loaders_go_through_a_whole_shard_again_and_again(parquet, in_memory, transform):
    from spark_ml_data.petastorm.horovod import PetastormDataModule

    url, first = parquet([20, 4]), 112 if transform else 12
    options = {"train_dir": url, "val_dir": url, "train_batch_size": 4, "val_batch_size": 6, "label_cols": ["id"]}
    options |= {"cur_shard": 1, "shard_count": 2, "random_seed": 0, "schema_fields": ["id"]}
    with PetastormDataModule(inmemory_cache_all=in_memory, transform_fn=transform, **options) as module:
        train, val = (
            [id for batch in itertools.islice(batches, steps) for id in batch["id"].tolist()]
            for batches, steps in [(module.train_data(), 6), (module.val_data(), 4)]
        )
    assert val == [*range(first, first + 12)] * 2 == sorted(train[:12]) + sorted(train[12:])
    assert train[:12] != train[12:]
