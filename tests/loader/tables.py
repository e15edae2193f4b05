"""Small datasets for the loader's tests, and a store that notes its reads."""

import io
import threading
import time

import numpy as np
import pyarrow as pa

from spark_ml_data.converter import Converter
from spark_ml_data.schema.fields import Field, Kind, with_field
from spark_ml_data.sources.encodings import Encoding, encode_file
from spark_ml_data.stores.base import Blocks, Store

FIELDS = {"left": Field(kind=Kind.IMAGE), "disparity": Field(kind=Kind.DISPARITY), "mask": Field(kind=Kind.MASK)}


class NotingStore(Store):
    def __init__(self, table, block_rows, sources=None):
        self.table, self.schema, self.url, self.fingerprint = table, table.schema, "memory", f"rows {len(table)}"
        if isinstance(block_rows, int):
            block_rows = np.diff([*range(0, len(table), block_rows), len(table)])
        rows = np.array(block_rows, np.int64)
        self.starts = np.cumsum(rows) - rows
        names = [sources[start] if sources else "all" for start in self.starts]
        self.sources = tuple(sorted(set(names)))
        nbytes = np.array([table.slice(start, n).nbytes for start, n in zip(self.starts, rows, strict=True)], np.int64)
        self.blocks = Blocks(rows, nbytes, np.array([self.sources.index(name) for name in names], np.int64))
        self.reads = []
        self.delay = 0
        self.fails = False

    def read(self, block, start, stop, columns):
        if self.fails:
            raise OSError(f"block {block} is gone")
        time.sleep(self.delay)
        self.reads.append((block, start, stop))
        return self.table.slice(self.starts[block] + start, stop - start).select(columns)

    def describe(self, block):
        return f"block {block}"


def converter_of(columns, block_rows=4, fields=None):
    """Columns with no null are marked so, as a file's statistics would."""
    table = pa.table(columns)
    schema = [pa.field(name, table[name].type, table[name].null_count > 0) for name in table.column_names]
    schema = [with_field(column, fields[column.name]) if column.name in (fields or {}) else column for column in schema]
    table = pa.Table.from_arrays(table.columns, schema=pa.schema(schema))
    return Converter(NotingStore(table, block_rows, columns.get("source")))


def numbers(rows, block_rows=10):
    return converter_of(
        {"n": np.arange(rows), "x": np.arange(rows) / 2, "text": list(map(str, range(rows)))}, block_rows
    )


def cell(pixels, field):
    file = io.BytesIO()
    np.save(file, pixels)
    return encode_file(file.getvalue(), field, Encoding()).cell


def frame(n, size):
    """Row n's pixels, images as [H, W, C]. The disparity spells out each pixel's place."""
    rng = np.random.default_rng(n)
    return {
        "left": rng.integers(0, 256, (*size, 3), np.uint8),
        "disparity": np.arange(size[0] * size[1], dtype=np.float32).reshape(size),
        "mask": rng.choice(np.array([0, 7], np.uint8), size),
    }


SIZES = {"labelled": (70, 150), "plain": (40, 60)}


def stereo(rows=16, damaged=()):
    """The first half is the source `labelled`. The second, `plain`, is smaller and has no mask."""
    sources = ["labelled"] * (rows // 2) + ["plain"] * (rows // 2)
    columns = {"n": list(range(rows)), "id": [f"{name}/{n}" for n, name in enumerate(sources)], "source": sources}
    for name, field in FIELDS.items():
        columns[name] = [cell(frame(n, SIZES[source])[name], field) for n, source in enumerate(sources)]
    columns["mask"][rows // 2 :] = [None] * (rows // 2)
    for n in damaged:
        columns["left"][n] = columns["left"][n][:-9] + bytes([columns["left"][n][-9] ^ 1]) + columns["left"][n][-8:]
    return converter_of(columns, 2, FIELDS)


def ids(batches):
    return [batch["n"].tolist() for batch in batches]


def assert_same(batches, others):
    def plain(value):
        return [plain(item) for item in value] if isinstance(value, list) else np.asarray(value)

    assert len(batches) == len(others) > 0
    for batch, other in zip(batches, others, strict=True):
        assert list(batch) == list(other)
        for key in batch:
            assert type(batch[key]) is type(other[key])
            assert getattr(batch[key], "dtype", None) == getattr(other[key], "dtype", None)
            np.testing.assert_equal(plain(batch[key]), plain(other[key]))


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("spark_ml_data")]


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()
