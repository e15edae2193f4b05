import io

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import spark_ml_data as smd
from spark_ml_data.schema.fields import Field, Kind, with_field
from spark_ml_data.stores.pages import values_in
from tests.loader.tables import cell

PLAIN = {"compression": "none", "use_dictionary": False, "data_page_version": "1.0"}  # as Spark writes our cells


def chunk_of(values, nullable, **options):
    file = io.BytesIO()
    schema = pa.schema([pa.field("x", pa.binary(), nullable)])
    pq.write_table(pa.table({"x": values}, schema), file, **PLAIN | options)
    column = pq.read_metadata(file).row_group(0).column(0)
    start = column.dictionary_page_offset or column.data_page_offset
    return file.getvalue()[start : start + column.total_compressed_size]


@pytest.mark.parametrize("seed", range(40))
def test_values_are_found_among_any_nulls_and_pages(seed):
    rng = np.random.default_rng(seed)
    nulls = rng.choice([0, 0.05, 0.5, 1])
    values = [None if rng.random() < nulls else rng.bytes(rng.integers(40)) for _ in range(rng.integers(1, 200))]
    nullable = bool(nulls or seed % 2)
    pages = {"data_page_size": int(rng.integers(1, 2000)), "write_batch_size": int(rng.integers(1, 50))}
    chunk = chunk_of(values, nullable, write_statistics=bool(seed % 3), write_page_checksum=seed % 5 == 0, **pages)
    found = values_in(pa.py_buffer(chunk), len(values), optional=nullable)
    found.validate(full=True)
    assert found.to_pylist() == values


@pytest.mark.parametrize(
    "options",
    [{"data_page_version": "2.0"}, {"use_dictionary": True}, {"column_encoding": "DELTA_LENGTH_BYTE_ARRAY"}],
)
def test_other_encodings_are_left_to_arrow(options):
    assert values_in(pa.py_buffer(chunk_of([b"a", b"bc"], True, **options)), 2, optional=True) is None


def test_a_damaged_chunk_is_left_to_arrow_or_changes_one_value_in_place():
    values = [b"first", None, b"second", b"third", None]
    chunk = chunk_of(values, True, write_statistics=False)
    for at in range(len(chunk)):
        assert values_in(pa.py_buffer(chunk[:at]), 5, optional=True) is None
        for bit in range(8):
            damaged = chunk[:at] + bytes([chunk[at] ^ 1 << bit]) + chunk[at + 1 :]
            if (found := values_in(pa.py_buffer(damaged), 5, optional=True)) is not None:
                found.validate(full=True)
                assert sum(one != other for one, other in zip(found.to_pylist(), values, strict=True)) <= 1


@pytest.mark.parametrize("view", [lambda c: c, lambda c: smd.union([c]), lambda c: c.filter(pc.field("n") != 5)])
def test_cells_of_a_local_file_reach_their_rows_without_a_copy(tmp_path, view):
    field = Field(kind=Kind.IMAGE, shape=(100, 120))
    images = np.random.default_rng(0).integers(0, 256, (12, 100, 120, 3), np.uint8)
    images[3] = 0
    cells = [None if n == 3 else cell(image, field) for n, image in enumerate(images)]
    schema = pa.schema([pa.field("n", pa.int64()), with_field(pa.field("image", pa.binary()), field)])
    pq.write_table(pa.table({"n": range(12), "image": cells}, schema), tmp_path / "a.parquet", 4, **PLAIN)
    converter = view(smd.open_dataset(tmp_path))
    assert pa.types.is_dictionary(converter._store.lend(1, 1, 3, ["image"])["image"].type)
    seen = 0
    for rank in range(2):
        for batch in converter.dataloader(3, rank=rank, world_size=2, channels_last=True, framework="numpy"):
            np.testing.assert_array_equal(batch["image"], images[batch["n"]])
            seen += len(batch["n"])
    assert seen == len(converter)
