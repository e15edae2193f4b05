"""PNG files, with their values as stored: no gamma, no colour profile, all 16 bits."""

import io
import struct
import zlib
from typing import NamedTuple

import numpy as np

from spark_ml_data.schema.limits import check_size, damaged

MAGIC = b"\x89PNG\r\n\x1a\n"

_IHDR = struct.Struct(">8s4x4s2I2B3xI")
_GREY, _PALETTE = 0, 3


def _text_chunk(text: bytes) -> bytes:
    body = b"tEXtspark_ml_data\0" + text
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


# Without a mark, a colour picture of a disparity map would pass for packed floats.
_MARKS = {np.dtype("<f4"): _text_chunk(b"1 float32"), np.dtype("<i4"): _text_chunk(b"1 int32")}


class Header(NamedTuple):
    height: int
    width: int
    bits: int
    colour: int


def read_header(data: memoryview) -> Header:
    if len(data) < _IHDR.size:
        raise damaged("PNG", "it has no header")
    _, name, width, height, bits, colour, crc = _IHDR.unpack_from(data)
    if name != b"IHDR" or zlib.crc32(data[12:29]) != crc:
        raise damaged("PNG", "its header is wrong")
    check_size(height, width)
    return Header(height, width, bits, colour)


def decode(data: memoryview, *, as_numbers: bool) -> np.ndarray:
    """[C, H, W] values. `as_numbers` gives a palette's indices for its colours, and leaves 1 to 4 bits unscaled."""
    import imagecodecs

    header = read_header(data)
    try:
        if as_numbers and header.colour == _PALETTE:
            return _palette_indices(data)[None]
        values = imagecodecs.png_decode(data)
    except (imagecodecs.PngError, OSError, SyntaxError, ValueError, IndexError) as error:
        raise damaged("PNG", error) from error
    values = values.reshape(header.height, header.width, -1)
    for dtype, mark in _MARKS.items():
        if data[_IHDR.size : _IHDR.size + len(mark)] == mark and values[0, 0].nbytes == 4:
            values = values.view(dtype)
    if as_numbers and header.colour == _GREY and header.bits < 8:
        values = values // (255 // (2**header.bits - 1))
    return values.transpose(2, 0, 1)


def _palette_indices(data: memoryview) -> np.ndarray:
    from PIL.PngImagePlugin import PngImageFile

    # Loading alone checks no CRC, and accepts half a file if the program has set LOAD_TRUNCATED_IMAGES.
    PngImageFile(io.BytesIO(data)).verify()
    return np.asarray(PngImageFile(io.BytesIO(data)))


def encode(pixels: np.ndarray) -> bytes:
    """A PNG of [C, H, W] pixels. A float32 or int32 becomes the four bytes of an RGBA pixel, lowest first."""
    import imagecodecs

    mark = _MARKS.get(pixels.dtype, b"")
    values = np.ascontiguousarray(pixels.transpose(1, 2, 0))
    if mark:
        values = values.view(np.uint8)
    data = bytes(imagecodecs.png_encode(values[..., 0] if values.shape[2] == 1 else values, level=3))
    return data[: _IHDR.size] + mark + data[_IHDR.size :]
