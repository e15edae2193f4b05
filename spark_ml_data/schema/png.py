"""PNG files, with their values as stored: no gamma, no colour profile, all 16 bits."""

import struct
import zlib
from typing import NamedTuple, cast

import numpy as np

from spark_ml_data.schema.limits import check_size, damaged

try:
    from spark_ml_data.schema import _png
except ImportError:
    _png = None  # type: ignore[assignment]

MAGIC = b"\x89PNG\r\n\x1a\n"

_START = struct.Struct(">8s4x4s2I2B3xI")
_CHUNK_START = struct.Struct(">I4s")
_GREY, _PALETTE = 0, 3
_SUB_FILTER = 1
# For each colour type: its channels, and the bits that each may have.
_COLOUR_TYPES = {0: (1, (1, 2, 4, 8, 16)), 2: (3, (8, 16)), 3: (1, (1, 2, 4, 8)), 4: (2, (8, 16)), 6: (4, (8, 16))}


def _chunk(name: bytes, body: bytes | memoryview) -> bytes:
    return b"".join((_CHUNK_START.pack(len(body), name), body, zlib.crc32(body, zlib.crc32(name)).to_bytes(4, "big")))


# Without a mark, a colour picture of a disparity map would pass for packed floats.
_MARKS = {
    np.dtype(code): _chunk(b"tEXt", b"spark_ml_data\x001 " + np.dtype(code).name.encode()) for code in ("<f4", "<i4")
}


class Header(NamedTuple):
    height: int
    width: int
    bits: int
    colour: int


def read_header(data: memoryview) -> Header:
    if len(data) < _START.size:
        raise damaged("PNG", "it has no header")
    _, name, width, height, bits, colour, crc = _START.unpack_from(data)
    if name != b"IHDR" or zlib.crc32(data[12:29]) != crc or bits not in _COLOUR_TYPES.get(colour, (0, ()))[1]:
        raise damaged("PNG", "its header is wrong")
    check_size(height, width)
    return Header(height, width, bits, colour)


def decode(data: memoryview, *, as_numbers: bool) -> np.ndarray:
    """[C, H, W] values. `as_numbers` gives a palette's indices for its colours, and leaves 1 to 4 bits unscaled."""
    import imagecodecs

    header = read_header(data)
    if as_numbers and header.colour == _PALETTE:
        header = header._replace(colour=_GREY)
    try:
        rows, kept = _inflated(data, header, keep_colours=not as_numbers)
        values = None if kept or data[28] else _unfiltered(rows, header)
        if values is None:
            values = imagecodecs.png_decode(_simplified(data, header, rows, kept))
    except (imagecodecs.PngError, imagecodecs.DeflateError, ValueError) as error:
        raise damaged("PNG", error) from error
    values = values.reshape(header.height, header.width, -1)
    for dtype, mark in _MARKS.items():
        if data[_START.size : _START.size + len(mark)] == mark and values[0, 0].nbytes == 4:
            values = values.view(dtype)
    if as_numbers and header.bits < 8:
        values = values // (255 // (2**header.bits - 1))
    return values.transpose(2, 0, 1)


def _inflated(data: memoryview, header: Header, *, keep_colours: bool) -> tuple[bytes, list[memoryview]]:
    """The filtered rows, and the other chunks that hold values.

    libdeflate inflates twice as fast as the zlib inside libpng. And libpng then has no broken profile to warn about.
    """
    import imagecodecs

    compressed, kept = [], []
    position, name = _START.size, b""
    while name != b"IEND":
        if position + 12 > len(data):
            raise ValueError("it has no end")
        length, name = _CHUNK_START.unpack_from(data, position)
        end = position + 12 + length
        if name in (b"IDAT", b"PLTE", b"tRNS"):
            checked = cast(bytes, data[position + 4 : end - 4])
            if imagecodecs.deflate_crc32(checked) != int.from_bytes(data[end - 4 : end], "big"):
                raise ValueError(f"the CRC of a chunk {name.decode()} does not match")
            if name == b"IDAT":
                compressed.append(data[position + 8 : end - 4])
            elif keep_colours:
                kept.append(data[position:end])
        position = end
    # Interlacing splits a row into up to four, each with a filter byte and a partly used byte.
    row_bytes = header.width * _COLOUR_TYPES[header.colour][0] * header.bits // 8 + 8
    return cast(bytes, imagecodecs.deflate_decode(b"".join(compressed), out=header.height * row_bytes)), kept


def _unfiltered(rows: bytes, header: Header) -> np.ndarray | None:
    """The values, or None to leave them to libpng."""
    pixel_bytes = _COLOUR_TYPES[header.colour][0] * header.bits // 8
    shape, line = (header.height, header.width, pixel_bytes), 1 + header.width * pixel_bytes
    if header.bits < 8 or header.colour == _PALETTE or len(rows) != header.height * line:
        return None
    if _png:
        values = np.empty(shape, np.uint8)
        if not _png.unfilter(rows, values, header.height, pixel_bytes):
            return None
    elif rows[::line].count(_SUB_FILTER) == header.height:
        import imagecodecs

        # Each row holds differences from the pixel to the left. OpenCV writes all its PNGs so.
        differences = np.ndarray(shape, np.uint8, rows, 1, (line, pixel_bytes, 1))
        values = np.asarray(imagecodecs.delta_decode(differences, axis=1))
    else:
        return None
    return values if header.bits == 8 else values.view(">u2").astype(np.uint16)


def planar(pixels: np.ndarray) -> np.ndarray:
    """[C, H, W] pixels, copied into planes if they are a view of decoded RGB and that can be done quickly."""
    if _png and pixels.strides == (1, 3 * pixels.shape[2], 3) and len(pixels) == 3 and pixels.itemsize == 1:
        planes = np.empty(pixels.shape, pixels.dtype)
        if _png.split_rgb(pixels.transpose(1, 2, 0), planes):
            return planes
    return pixels


def _simplified(data: memoryview, header: Header, rows: bytes, kept: list[memoryview]) -> bytes:
    """The same image, uncompressed, with the colour type of `header`."""
    import imagecodecs

    start = _chunk(b"IHDR", b"".join((data[16:25], bytes([header.colour]), data[26:29])))
    stored = imagecodecs.deflate_encode(rows, level=0)
    crc = imagecodecs.deflate_crc32(stored, zlib.crc32(b"IDAT")).to_bytes(4, "big")
    return b"".join((MAGIC, start, *kept, _CHUNK_START.pack(len(stored), b"IDAT"), stored, crc, _chunk(b"IEND", b"")))


def encode(pixels: np.ndarray) -> bytes:
    """A PNG of [C, H, W] pixels. A float32 or int32 becomes the four bytes of an RGBA pixel, lowest first."""
    import imagecodecs

    mark = _MARKS.get(pixels.dtype, b"")
    values = pixels.transpose(1, 2, 0).copy()
    if mark:
        values = values.view(np.uint8)
    data = bytes(imagecodecs.png_encode(values[..., 0] if values.shape[2] == 1 else values, level=3))
    return data[: _START.size] + mark + data[_START.size :]
