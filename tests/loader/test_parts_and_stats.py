import time
from itertools import islice

import pytest

from tests.loader.tables import converter_of, eventually, ids, numbers, stereo

pytestmark = pytest.mark.filterwarnings("ignore:.*will not be well mixed")


def test_parts_are_reported_after_their_last_batch_and_dealt_anew_each_epoch():
    parts, rows, contents = [], [], []

    def on_part(part):
        parts.append(part)
        contents.append(frozenset(rows))
        rows.clear()

    loader = numbers(400).dataloader(10, parts=4, on_part=on_part)
    for _ in range(2):
        for batch in loader:
            rows += batch["n"].tolist()
    assert [(part.index, part.count, part.rows) for part in parts] == [(index, 4, 100) for index in range(4)] * 2
    assert all(0 < part.wait_seconds <= part.total_seconds and part.load_seconds > 0 for part in parts)
    assert {len(content) for content in contents} == {100}
    assert len(set(contents)) == 8


def test_with_a_mix_each_source_has_its_parts():
    parts = []
    list(stereo().dataloader(2, mix="even", parts=2, on_part=parts.append))
    assert sorted((part.source, part.index) for part in parts) == [
        (s, i) for s in ("labelled", "plain") for i in (0, 1)
    ]


def test_a_part_cut_short_by_drop_last_is_reported():
    parts = []
    list(numbers(45).dataloader(10, drop_last=True, on_part=parts.append))
    assert [part.rows for part in parts] == [40]


def test_the_next_part_loads_while_this_one_trains():
    converter = numbers(400)
    for step, _ in enumerate(converter.dataloader(10, parts=4)):
        if step == 8:
            assert eventually(lambda: len(converter._store.reads) >= 20)


def test_a_training_and_a_validation_loader_live_side_by_side():
    views = converter_of({"n": list(range(200))}, 10).split({"train": 0.8, "val": 0.2})
    validation, passes = views["val"].dataloader(8, shuffle=False, parts=2), []
    train = ids(views["train"].dataloader(8, parts=3, on_part=lambda _: passes.append(ids(validation))))
    assert passes == [passes[0]] * 3
    assert sorted(n for batch in train + passes[0] for n in batch) == list(range(200))


def test_stats_count_rows_sources_and_bytes():
    converter = stereo()
    with converter.dataloader(4, mix={"labelled": 3, "plain": 1}, rows_per_epoch=32) as loader:
        list(loader)
    stats = loader.stats()
    assert (stats.batches, stats.rows, stats.rows_per_source) == (8, 32, {"labelled": 24, "plain": 8})
    assert stats.bytes_read == sum(converter._store.blocks.nbytes[block] for block, _, _ in converter._store.reads)
    assert stats.rows_per_second == pytest.approx(32 / stats.seconds)


@pytest.mark.parametrize(
    ("slow", "named"),
    [("reading", "cache='memory'"), ("transforming", "helper_process=True"), ("training", "keeps up")],
)
def test_printed_stats_name_the_bottleneck_and_the_argument_that_would_help(slow, named):
    def transform(row, rng):
        time.sleep(0.1 * (slow == "transforming"))
        return row

    converter = numbers(8, 1)
    converter._store.delay = 0.1 * (slow == "reading")
    loader = converter.dataloader(4, transform=transform, threads=1)
    for _ in loader:
        time.sleep(1.5 * (slow == "training"))
    assert f"bottleneck: {slow}" in str(loader.stats())
    assert named in str(loader.stats())


def test_the_last_part_is_reported_to_a_trainer_that_takes_exactly_an_epochs_batches():
    parts = []
    loader = numbers(100).dataloader(10, parts=2, on_part=lambda part: parts.append(part.index))
    for _ in range(2):
        list(islice(loader, len(loader)))
    assert parts == [0, 1, 0, 1]
