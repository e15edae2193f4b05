"""RecordIO written from the formats' descriptions, sharing no code with the package."""

import gzip
import io
import struct
import zlib

import google_crc32c
import numpy as np
import pyarrow as pa
from PIL import Image

MXNET_MAGIC = bytes.fromhex("0a23d7ce")
TYPES = {"bool": 0, "int16": 1, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6}
TYPES |= {"uint64": 19, "uint8": 20, "int8": 21}


def snappy(data):
    return pa.compress(data, "snappy", asbytes=True)


def masked(data):
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32


def pieces(data, size):
    """Each piece, and whether to compress it: every other one is."""
    return [(data[at : at + size], at // size % 2 == 0) for at in range(0, len(data), size)]


def snappy_stream(body):
    blocks = [(packed, snappy(piece) if packed else piece, masked(piece)) for piece, packed in pieces(body, 20_000)]
    return b"snappy\0" + b"".join(struct.pack(">BHI", flag, len(data), crc) + data for flag, data, crc in blocks)


def snappy_frames(body):
    frames = [(0xFF, b"sNaPpY"), (0xFE, b"padding")]
    for piece, packed in pieces(body, 65_536):
        frames.append((0 if packed else 1, struct.pack("<I", masked(piece)) + (snappy(piece) if packed else piece)))
    return b"".join(bytes([kind]) + len(data).to_bytes(3, "little") + data for kind, data in frames)


def gzipped(body):
    return gzip.compress(body, mtime=0)


# Each one's compressor id, wrapping and checksum.
DIALECTS = {
    "fluid-none": (0, bytes, zlib.crc32),
    "fluid-snappy": (1, snappy_stream, zlib.crc32),
    "go-none": (0, bytes, zlib.crc32),
    "go-snappy": (1, snappy_frames, zlib.crc32),
    "go-gzip": (2, gzipped, zlib.crc32),
    **{
        f"{age}-{name}": (compressor, wrap, crc)
        for age, crc in (("pyrecordio", google_crc32c.value), ("early-pyrecordio", zlib.crc32))
        for compressor, name, wrap in ((1, "none", bytes), (2, "snappy", snappy), (3, "gzip", gzipped))
    },
}


def chunk_of(stored, count, dialect):
    compressor, _, crc = DIALECTS[dialect]
    words = [crc(stored), compressor, len(stored)]
    return struct.pack("<5I", 0x01020304, *([*words, count] if dialect.startswith("go") else [count, *words])) + stored


def body_of(records):
    return b"".join(struct.pack("<I", len(record)) + record for record in records)


def paddle(records, dialect="fluid-snappy", per_chunk=3):
    groups = [records[at : at + per_chunk] for at in range(0, len(records), per_chunk)]
    return b"".join(chunk_of(DIALECTS[dialect][1](body_of(group)), len(group), dialect) for group in groups)


def mxnet_record(record):
    parts = [b""]
    for word in (record[at : at + 4] for at in range(0, len(record), 4)) if MXNET_MAGIC in record else [record]:
        parts[-1:] = [parts[-1], b""] if word == MXNET_MAGIC else [parts[-1] + word]
    flags = [1, *[2] * (len(parts) - 2), 3] if len(parts) > 1 else [0]
    pairs = zip(flags, parts, strict=True)
    stored = b"".join(MXNET_MAGIC + struct.pack("<I", flag << 29 | len(part)) + part for flag, part in pairs)
    return stored + bytes(-len(stored) % 4)


def write_rec(path, records, *, index=True):
    """Gives the records' offsets."""
    stored = [mxnet_record(record) for record in records]
    offsets = np.cumsum([0, *map(len, stored)])[:-1].tolist()
    path.write_bytes(b"".join(stored))
    if index:
        path.with_suffix(".idx").write_text("".join(f"{key}\t{offset}\n" for key, offset in enumerate(offsets)))
    return offsets


def pixels(n, size=(8, 12)):
    return np.random.default_rng(n).integers(0, 256, (*size, 3), np.uint8)


def picture(n, format="PNG", size=(8, 12)):
    file = io.BytesIO()
    Image.fromarray(pixels(n, size)).save(file, format)
    return file.getvalue()


def image_record(label, id, image):
    if isinstance(label, list):
        return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, id, 0, *label) + image
    return struct.pack("<IfQQ", 0, label, id, 0) + image


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def tensor(values, *lod, packed=False, dims=None):
    sides = [varint(side) for side in dims or values.shape]
    shape = b"\x12" + varint(sum(map(len, sides))) + b"".join(sides) if packed else b"\x10".join([b"", *sides])
    descriptor = bytes([8, TYPES[values.dtype.name]]) + shape
    levels = b"".join(struct.pack(f"<{len(level) + 1}Q", 8 * len(level), *level) for level in lod)
    return (
        struct.pack("<IQ", 0, len(lod))
        + levels
        + struct.pack("<Ii", 0, len(descriptor))
        + descriptor
        + values.tobytes()
    )


def mini_batch(*tensors):
    return struct.pack("<I", len(tensors)) + b"".join(tensors)
