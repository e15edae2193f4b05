"""JPEG files, turned upright as their EXIF orientation says."""

import io
import re
import struct
from typing import NamedTuple, cast

import numpy as np

from spark_ml_data.schema.limits import check_size, damaged

MAGIC = b"\xff\xd8\xff"

_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE, _APP1, _START_OF_SCAN = 0xC0, 0xE1, 0xDA
# Colour is smoothed with that of the next rows.
_ROWS_BELOW = 8
# Like libjpeg, a search steps over the stray bytes that some cameras leave between segments.
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_END_OF_IMAGE = re.compile(rb"\xff\xd9")
_ORIENTATION_TAG = 0x0112
# For each orientation: whether to swap the axes, then the steps along rows and columns.
_UPRIGHT = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class Header(NamedTuple):
    height: int
    width: int
    """Both of the upright image."""
    components: int
    orientation: int
    height_at: int | None
    """Where the file states its height, if its rows can be decoded without those below."""


_last: tuple[bytes, Header | None] = b"", None
"""Files from one program often begin alike, and parsing costs a third of what decoding a thumbnail does."""


def read_header(data: memoryview, *, whole: bool = True) -> Header:
    """If `data` is the `whole` file, also refuses one that is cut short, which libjpeg would finish in grey."""
    global _last
    before, header = _last
    if header is None or data[: len(before)].tobytes() != before:
        header, end = _parse_header(data)
        _last = before, _ = data[:end].tobytes(), header
    if whole and data[-2:] != b"\xff\xd9" and not _END_OF_IMAGE.search(data, len(before)):
        raise damaged("JPEG", "its image has no end")
    return header


def _parse_header(data: memoryview) -> tuple[Header, int]:
    position, frame, orientation, height_at = 2, None, None, None
    while (segment := _SEGMENT.search(data, position)) and segment[1][0] != _START_OF_SCAN:
        position = segment.start(2) + int.from_bytes(segment[2], "big")
        marker, body = segment[1][0], data[segment.end() : position]
        if marker in _FRAME_MARKERS and frame is None and len(body) >= 6:
            frame = struct.unpack_from(">B2HB", body)
            height_at = segment.end() + 1 if marker == _BASELINE else None
        elif marker == _APP1 and orientation is None and body[:6] == b"Exif\0\0":
            orientation = _orientation(body[6:])
    if segment is None or frame is None:
        raise damaged("JPEG", "it has no image after its header")
    bits, height, width, components = frame
    if bits != 8 or components not in (1, 3, 4):
        raise ValueError(f"a JPEG with {components} channels of {bits} bits is not read. Save it as PNG.")
    check_size(height, width)
    if orientation in (5, 6, 7, 8):
        height, width = width, height
    # A file with a scan for each channel has the rows of one below those of another.
    is_top_down = orientation not in _UPRIGHT and data[segment.end() : segment.end() + 1] == bytes([components])
    return Header(height, width, components, orientation or 1, height_at if is_top_down else None), segment.end()


def _orientation(tiff: memoryview) -> int:
    """From the first directory of an EXIF block. As in viewers, a broken block means upright."""
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "2H", tiff, entry)
            if tag == _ORIENTATION_TAG:
                return struct.unpack_from(order + ("I" if kind == 4 else "H"), tiff, entry + 8)[0]
    except struct.error:
        pass
    return 1


def down_to(data: memoryview, header: Header, rows: int) -> memoryview:
    """A file that has the same first `rows` and, where that can be had, few more: libjpeg passes over the rest."""
    if not header.height_at or rows + _ROWS_BELOW >= header.height:
        return data
    shorter = bytearray(data)
    struct.pack_into(">H", shorter, header.height_at, rows + _ROWS_BELOW)
    return memoryview(shorter)


def decode(data: memoryview, header: Header | None = None) -> np.ndarray:
    """[1, H, W] grey or [3, H, W] RGB. `header` is that of `data`, if it has been read."""
    import imagecodecs

    header = header or read_header(data)
    try:
        values = _decode_cmyk(data) if header.components == 4 else imagecodecs.jpeg8_decode(cast(bytes, data))
    except (imagecodecs.Jpeg8Error, OSError, SyntaxError, ValueError) as error:
        raise damaged("JPEG", error) from error
    pixels = values[None] if values.ndim == 2 else values.transpose(2, 0, 1)
    if header.orientation in _UPRIGHT:
        swap, down, across = _UPRIGHT[header.orientation]
        pixels = (pixels.swapaxes(1, 2) if swap else pixels)[:, ::down, ::across]
    return pixels


def decode_colour(data: memoryview, out: np.ndarray | None = None) -> np.ndarray:
    """[H, W, 3] of an upright file of three components, in `out` if that is given."""
    import imagecodecs

    try:
        return imagecodecs.jpeg8_decode(cast(bytes, data), out=out)
    except (imagecodecs.Jpeg8Error, ValueError) as error:
        raise damaged("JPEG", error) from error


def _decode_cmyk(data: memoryview) -> np.ndarray:
    from PIL.JpegImagePlugin import JpegImageFile

    return np.asarray(JpegImageFile(io.BytesIO(data)).convert("RGB"))
