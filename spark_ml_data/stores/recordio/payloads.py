"""What records mean as columns: their bytes as they are, or MXNet's labelled images."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from spark_ml_data.schema.fields import Field, Kind

IMAGE_HEADER = struct.Struct("<IfQQ")
_IMAGE_HEADERS = np.dtype([("count", "<u4"), ("label", "<f4"), ("id", "<i8"), ("id2", "<i8")])
# From this size on, an array of its own for each value costs less than copying the values together.
_BORROWED_BYTES = 16 << 10
_MAX_ARRAY_BYTES = 2**31 - 1


class BadRecord(ValueError):
    """The record at this place in a list is not of the payload."""

    def __init__(self, number: int, what: str) -> None:
        super().__init__(number, what)
        self.number, self.what = number, what


class Payload(ABC):
    schema: pa.Schema
    fields: dict[str, Field]
    """The kinds that the payload itself knows of."""
    one_row_a_record = True

    @abstractmethod
    def columns(self, records: Sequence[memoryview], names: Sequence[str]) -> list[pa.Array | pa.ChunkedArray]: ...


class BytesPayload(Payload):
    def __init__(self) -> None:
        self.schema, self.fields = pa.schema([pa.field("record", pa.binary(), nullable=False)]), {}

    def columns(self, records: Sequence[memoryview], names: Sequence[str]) -> list[pa.Array | pa.ChunkedArray]:
        return [binary(records) for _ in names]


class ImagePayload(Payload):
    """A header with a label and an id, maybe a vector of labels, and an image file."""

    def __init__(self, sampled: Sequence[memoryview], label: Field | None) -> None:
        """`sampled` are some records of the files, and `label` is what the user declares of that column."""
        # A record too short for a header is reported, with its offset, when it is read.
        has_vectors = any(any(record[:4]) for record in sampled)
        kind = label.kind if label else Kind.ARRAY if has_vectors else None
        types = {Kind.ARRAY: pa.list_(pa.float32()), Kind.CLASS: pa.int64()}
        self._kind = kind if kind in types else None
        self.fields = {"image": Field(kind=Kind.IMAGE)}
        self.schema = pa.schema(
            [
                pa.field("image", pa.binary()),
                pa.field("label", types[self._kind] if self._kind else pa.float32(), nullable=False),
                pa.field("id", pa.int64(), nullable=False),
            ]
        )

    def columns(self, records: Sequence[memoryview], names: Sequence[str]) -> list[pa.Array | pa.ChunkedArray]:
        size, lengths = IMAGE_HEADER.size, np.fromiter(map(len, records), np.int64, len(records))
        _refuse(lengths < size, "it is shorter than the header of MXNet's images. Open it with payload='bytes'.")
        headers = np.frombuffer(b"".join([record[:size] for record in records]), _IMAGE_HEADERS)
        starts = size + 4 * headers["count"].astype(np.int64)
        _refuse(
            starts > lengths,
            "it has an impossible count of labels, so it is damaged or not one of MXNet's images. "
            "Copy the file again, or open it with payload='bytes'.",
        )

        def column(name: str) -> pa.Array | pa.ChunkedArray:
            if name == "image":
                images = [record[start:] for record, start in zip(records, starts.tolist(), strict=True)]
                return binary(images, empty_is_null=True)
            return pa.array(headers["id"].copy()) if name == "id" else self._labels(records, headers)

        return [column(name) for name in names]

    def _labels(self, records: Sequence[memoryview], headers: np.ndarray) -> pa.Array:
        counts, values, size = headers["count"], headers["label"].copy(), IMAGE_HEADER.size
        if counts.any():
            pairs = zip(records, counts.tolist(), strict=True)
            values = np.frombuffer(b"".join([r[size : size + 4 * n] if n else r[4:8] for r, n in pairs]), "<f4")
        if self._kind is Kind.ARRAY:
            return pa.ListArray.from_arrays(offsets_of(np.maximum(counts, 1)), values)
        _refuse(
            counts > 1,
            "it has several labels, and records were taken to have one. "
            "Open it with fields={'label': {'kind': 'array', 'ragged': True}}.",
        )
        if self._kind is not Kind.CLASS:
            return pa.array(values)
        is_whole = (np.abs(values) <= 2**24) & (values == np.floor(values))
        _refuse(~is_whole, "its label is not a whole number, as a class's id is. Leave 'label' out of fields.")
        return pa.array(values.astype(np.int64))


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def binary(values: Sequence[memoryview], *, empty_is_null: bool = False) -> pa.ChunkedArray:
    """Large values are not copied: each becomes a chunk over the bytes where it lies."""
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    kind, total = pa.binary(), int(lengths.sum())
    if total < min(_BORROWED_BYTES * len(values), _MAX_ARRAY_BYTES):
        present = pa.array(lengths > 0).buffers()[1] if empty_is_null and not lengths.all() else None
        buffers = [present, pa.py_buffer(offsets_of(lengths)), pa.py_buffer(b"".join(values))]
        return pa.chunked_array([pa.Array.from_buffers(kind, len(values), buffers)])
    bounds = np.zeros((len(values), 2), np.int32)
    bounds[:, 1] = lengths
    chunks = [
        pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(bound), pa.py_buffer(value)], 0)
        if value or not empty_is_null
        else pa.nulls(1, kind)
        for bound, value in zip(bounds, values, strict=True)
    ]
    return pa.chunked_array(chunks, kind)


def _refuse(is_bad: np.ndarray, what: str) -> None:
    if is_bad.any():
        raise BadRecord(int(is_bad.argmax()), what)
