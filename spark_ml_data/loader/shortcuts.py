"""Filling rows of a batch through the compiled decoder, where their cells need no more than decoding and cropping.

No fault is reported here. The row is left to `PixelBatch`, which gives the same pixels or names the cause.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spark_ml_data.loader import frames
from spark_ml_data.loader.held import HeldRows
from spark_ml_data.loader.layout import Layout, Leaf
from spark_ml_data.loader.options import LoaderOptions
from spark_ml_data.schema import crops

Places = Sequence[tuple[HeldRows, int]]


class Queued(NamedTuple):
    """Rows that the compiled decoder is filling."""

    decoding: Any
    owners: list[int]
    """The row of each of its jobs."""
    present: dict[int, list[bool]]

    def wait(self) -> tuple[dict[int, list[bool]], float]:
        """For each row that was filled, which leaves are present. And the seconds of decoding."""
        done, seconds = self.decoding.wait()
        if all(done):
            return self.present, seconds
        declined = {row for row, is_done in zip(self.owners, done, strict=True) if not is_done}
        return {row: present for row, present in self.present.items() if row not in declined}, seconds


class Shortcuts:
    def __init__(self, layout: Layout, options: LoaderOptions) -> None:
        self._leaves, self._crop = layout.pixels, options.crop
        last = options.channels_last or options.transform is not None
        self._interleaved = [last and leaf.is_image for leaf in self._leaves]
        self._types = [crops.type_and_null(leaf.field, np.dtype(leaf.dtype)) for leaf in self._leaves if leaf.field]
        is_plain = not (options.resize or options.cache == "device" or layout.moved_boxes)
        is_plain = is_plain and bool(self._leaves) and not any(leaf.checksums for leaf in self._leaves)
        self._decoder = crops.decoder() if is_plain and None not in self._types else None
        self.takes_batches = self._decoder is not None and not options.transform
        """Whether to queue whole batches. It ends once most of a batch is left over, as with JPEG."""

    def queue(
        self,
        places: Places,
        values: dict[str, Any],
        rows: range,
        words: list[list[int]] | None,
        empty: Callable[[Leaf, tuple[int, ...]], np.ndarray],
        threads: int,
    ) -> Queued | None:
        """Begins the rows whose cells are all tiles, masks or null. With no threads, waiting does the work."""
        if self._decoder is None:
            return None
        size_of, crop, jobs, owners, filled = self._decoder.size, self._crop, [], [], {}
        keys = [leaf.key for leaf in self._leaves]
        each = list(zip(self._leaves, map(values.__getitem__, keys), self._interleaved, self._types, strict=True))
        for row, (held, position) in zip(rows, places, strict=True):
            cells = [held.cells[key].view(position) for key in keys]
            sizes = {size_of(cell) for cell in cells if cell is not None}
            if None in sizes or len(sizes) != 1:
                continue
            [size] = sizes
            if not crop and any(leaf.shape not in (None, size) for leaf in self._leaves):
                continue
            top, left = frames.corner(size, crop, words[row] if words else None) if crop else (0, 0)
            for cell, (leaf, column, is_interleaved, type_and_null) in zip(cells, each, strict=True):
                if isinstance(column, list):
                    column[row] = None if cell is None else empty(leaf, leaf.shape or size)
                if (out := column[row]) is not None:
                    jobs.append((cell, out.transpose(2, 0, 1) if is_interleaved else out, top, left, type_and_null))
                    owners.append(row)
            filled[row] = [cell is not None for cell in cells]
        return Queued(self._decoder.start(jobs, threads), owners, filled) if filled else None
