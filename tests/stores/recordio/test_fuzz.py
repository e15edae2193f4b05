"""Seeded damage. SPARK_ML_DATA_FUZZ_ROUNDS makes the runs longer."""

import os
import random
import re

import numpy as np
import pytest

from spark_ml_data.stores.recordio.opening import open_recordio_store
from tests.stores.recordio import writers as w

ROUNDS = int(os.environ.get("SPARK_ML_DATA_FUZZ_ROUNDS", "120"))
RECORDS = [b"", b"abc" * 30, w.MXNET_MAGIC * 2 + b"x", bytes(range(40)), b"z"]
WORDS = [bytes(4), b"\xff" * 4, b"\xff\xff\xff\x7f", b"\1\0\0\0", w.MXNET_MAGIC, b"\4\3\2\1", b"\x80" * 11]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(data) + 1)
        match rng.randrange(6):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.randint(1, 8)]
            case 2:
                data[at:at] = rng.randbytes(rng.randint(1, 8))
            case 3:
                data[at & -4 : (at & -4) + 4] = rng.choice(WORDS)
            case _ if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def rows_or_none(path, **options):
    """All rows as valid Arrow, or None for an error that names the file and an offset."""
    try:
        store = open_recordio_store(path, **options)
        tables = list(store.scan(np.arange(len(store.blocks)), store.schema.names))
    except ValueError as error:
        if not re.search(rf"{path.stem}(\.\w+, at offset \d+: |\.idx is not lines)", str(error)):
            raise
        return None
    for table, rows in zip(tables, store.blocks.rows, strict=True):
        table.validate(full=True)
        assert (len(table), table.schema.types) == (rows, store.schema.types)
    return [row for table in tables for row in table.to_pylist()]


def fuzz(path, make, **options):
    rng, results = random.Random(path.name), []
    for _ in range(ROUNDS):
        path.write_bytes(make(rng))
        results.append(rows_or_none(path, **options))
    assert results.count(None) > ROUNDS // 10
    return [rows for rows in results if rows is not None]


@pytest.mark.parametrize("dialect", w.DIALECTS)
def test_a_damaged_paddle_file_gives_an_error_or_its_own_records(tmp_path, dialect):
    sound = w.paddle(RECORDS, dialect)
    for rows in fuzz(tmp_path / f"{dialect}.recordio", lambda rng: mutated(sound, rng)):
        assert [row["record"] for row in rows] == RECORDS[: len(rows)]


@pytest.mark.parametrize("dialect", w.DIALECTS)
def test_damage_under_a_right_checksum_gives_an_error_or_rows(tmp_path, dialect):
    stored = w.DIALECTS[dialect][1](w.body_of(RECORDS))
    fuzz(tmp_path / f"{dialect}.recordio", lambda rng: w.chunk_of(mutated(stored, rng), len(RECORDS), dialect))


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("payload", ["bytes", "image"])
def test_a_damaged_rec_file_gives_an_error_or_rows(tmp_path, payload, index):
    path = tmp_path / "a.rec"
    w.write_rec(path, [w.image_record([1, 2], n, record) for n, record in enumerate(RECORDS)], index=index)
    sound = path.read_bytes()
    fuzz(path, lambda rng: mutated(sound, rng), payload=payload)


def test_a_damaged_index_gives_an_error_or_all_the_records(tmp_path):
    w.write_rec(tmp_path / "a.rec", RECORDS)
    rng, sound = random.Random(0), (tmp_path / "a.idx").read_bytes()
    for _ in range(3 * ROUNDS):
        (tmp_path / "a.idx").write_bytes(mutated(sound, rng))
        assert rows_or_none(tmp_path / "a.rec") in (None, [{"record": record} for record in RECORDS])


@pytest.mark.parametrize("lod", [(), ([0, 1, 2],), ([0, 1, 3], [0, 1, 1, 2])], ids=len)
@pytest.mark.parametrize("sound_first", [0, 1])
def test_damaged_tensors_give_an_error_or_rows(tmp_path, lod, sound_first):
    record = w.mini_batch(w.tensor(np.ones((2, 2, 1), np.int8), *lod, packed=True), w.tensor(np.ones(2, bool)))
    path = tmp_path / f"{len(lod)}-{sound_first}.recordio"
    fuzz(
        path, lambda rng: w.paddle([record] * sound_first + [mutated(record, rng)]), payload="tensors", names=["x", "y"]
    )
