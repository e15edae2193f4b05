"""Filling rows of a batch whose only pixels are upright colour JPEGs, with little Python between two decodings.

Decoding pushes the interpreter out of the processor's caches, so all rows' headers are read first. No fault is
reported here: the rows are left to `PixelBatch`, which gives the same pixels or names the cause.
"""

from collections.abc import Sequence

import numpy as np

from spark_ml_data.loader import frames
from spark_ml_data.loader.layout import Layout
from spark_ml_data.loader.options import LoaderOptions
from spark_ml_data.loader.resizing import resize_into
from spark_ml_data.schema import jpeg
from spark_ml_data.schema.cells import colour_jpeg

THUMBNAIL_PIXELS = 128 * 128


def may_be_photos(layout: Layout, options: LoaderOptions) -> bool:
    if len(layout.pixels) != 1 or layout.moved_boxes or options.transform or options.cache == "device":
        return False
    [leaf] = layout.pixels
    is_rgb = leaf.is_image and leaf.field is not None and leaf.field.channels == 3 and leaf.dtype == np.uint8
    return is_rgb and leaf.shape is not None and not leaf.checksums


def fill(
    cells: Sequence[memoryview | None], out: np.ndarray, options: LoaderOptions, words: Sequence[list[int] | None]
) -> list[int]:
    """Fills rows of `out`, which is [rows, 3, h, w], and returns their numbers."""
    crop, resize, (height, width) = options.crop, options.resize, out.shape[2:]
    plans = []
    for row, cell in enumerate(cells):
        if found := colour_jpeg(cell):
            data, header = found
            size = resize or header[:2]
            if size == (height, width) or (crop and size[0] >= height and size[1] >= width):
                top, left = frames.corner(size, (height, width), words[row])
                plans.append((row, data if resize else jpeg.down_to(data, header, top + height), top, left))
    try:
        if not (crop or resize) and len(plans) == len(out) and height * width <= THUMBNAIL_PIXELS:
            # One copy for all, as each hands over the GIL.
            decoded = np.empty((len(out), height, width, 3), np.uint8)
            for (_, data, *_), pixels in zip(plans, decoded, strict=True):
                jpeg.decode_colour(data, pixels)
            out[...] = decoded.transpose(0, 3, 1, 2)
            return list(range(len(out)))
        is_direct = resize == (height, width) and out.flags.c_contiguous
        between = np.empty((3, *resize), np.uint8) if resize and not is_direct else None
        for row, data, top, left in plans:
            pixels = jpeg.decode_colour(data)
            if is_direct:
                resize_into(pixels, out[row])
                continue
            if between is not None:
                resize_into(pixels, between)
            planes = pixels.transpose(2, 0, 1) if between is None else between
            out[row] = planes[:, top : top + height, left : left + width]
    except ValueError:
        return []
    return [row for row, *_ in plans]
