"""Decoding the pixel fields of a batch's rows, and standing in for a row that is damaged."""

from functools import partial
from typing import Any

import numpy as np

from spark_ml_data.loader import frames, labels, photos
from spark_ml_data.loader.frames import DecodedFrame, Frame, Size
from spark_ml_data.loader.held import HeldRows
from spark_ml_data.loader.holder import Holder
from spark_ml_data.loader.layout import Leaf
from spark_ml_data.loader.options import Batch, LoaderOptions
from spark_ml_data.loader.picks import Picks
from spark_ml_data.loader.shortcuts import Places, Queued, Shortcuts
from spark_ml_data.loader.target import Array
from spark_ml_data.schema.cells import CellError, open_cell


class PixelBatch:
    """The pixel entries of one batch. Several threads may fill its rows."""

    def __init__(self, holder: Holder, options: LoaderOptions, shortcuts: Shortcuts, rows: int) -> None:
        self._holder, self._options, self._shortcuts = holder, options, shortcuts
        self._leaves = holder.layout.pixels
        # `transform` gets each row's own arrays, and the batch is made from what it returns.
        self._channels_last = options.channels_last or options.transform is not None
        self.values: dict[str, Any] = {
            leaf.key: self._empty(leaf, leaf.shape, rows) if leaf.shape and not options.transform else [None] * rows
            for leaf in self._leaves
        }
        self.present: dict[int, list[bool]] = {}
        """For each row that is filled, by leaf."""
        self.replaced: dict[int, str] = {}
        """For each row that another stands in for, why."""
        self._placements: dict[int, labels.Placement | None] = {}

    def queue(self, places: Places, rows: range, words: list[list[int]] | None, threads: int) -> Queued | None:
        """`words` has two for each row of the batch, which place a random crop."""
        return self._shortcuts.queue(places, self.values, rows, words, self._empty, threads)

    def fill(self, picks: Picks, rows: range, words: list[list[int]] | None) -> None:
        """Those of these rows that are not filled yet."""
        places = picks.places(slice(rows.start, rows.stop))
        if self.present.keys().isdisjoint(rows):
            if photos.may_be_photos(self._holder.layout, self._options):
                self._fill_photos(places, rows, words)
            if self.present.keys().isdisjoint(rows) and (queued := self.queue(places, rows, words, 0)):
                self.present.update(queued.wait()[0])
        for row, (held, position) in zip(rows, places, strict=True):
            if row not in self.present:
                self._fill_row(picks, held, position, row, words[row] if words else None)

    def _fill_photos(self, places: Places, rows: range, words: list[list[int]] | None) -> None:
        [(key, column)] = self.values.items()
        out, cells = column[rows.start : rows.stop], [held.cells[key].view(position) for held, position in places]
        planar = out.transpose(0, 3, 1, 2) if self._channels_last else out
        for index in photos.fill(cells, planar, self._options, [words[row] if words else None for row in rows]):
            self.present[rows[index]] = [True]

    def _fill_row(self, picks: Picks, held: HeldRows, position: int, row: int, words: list[int] | None) -> None:
        try:
            self._decode(held, position, row, words)
        except CellError as error:
            problem = f"{self._name(held, position)} cannot be decoded: {error}"
            if self._options.on_error == "raise":
                raise ValueError(f"{problem} Write the row again, or pass on_error='replace'.") from None
            self._replace(picks, row, words, problem)

    def move_boxes(self, picks: Picks, rows: range, columns: Batch) -> None:
        """Makes the boxes in `columns`, which hold these rows, follow the pixels."""
        for boxes, classes in self._holder.layout.moved_boxes:
            for index, row in enumerate(rows):
                if columns[boxes][index] is None:
                    continue
                if (placement := self._placements[row]) is None:
                    raise ValueError(
                        f"{self._name(picks.held(row), int(picks.positions[row]))} has {boxes!r} but no pixels, so "
                        "they cannot follow a resize or crop. Add the image to columns=, or filter such rows out."
                    )
                moved = labels.placed(columns[boxes][index], columns[classes][index], placement)
                columns[boxes][index], columns[classes][index] = moved

    def _replace(self, picks: Picks, row: int, words: list[int] | None, problem: str) -> None:
        held = picks.held(row)
        for position in picks.stand_ins(row):
            held.need([position])
            try:
                self._decode(held, position, row, words)
            except CellError:
                continue
            picks.positions[row] = position
            self.replaced[row] = f"{problem} Another row stands in, flagged is_padding."
            return
        raise ValueError(f"{problem} No row of its source and window can stand in. Write the rows again.")

    def _decode(self, held: HeldRows, position: int, row: int, words: list[int] | None) -> None:
        if self._options.cache == "device":
            found = held.kept_frame(position, partial(self._open, held, position, whole=True))
        else:
            found = self._open(held, position, whole=self._options.resize is not None)
        top = left = 0
        if crop := self._options.crop:
            sizes = {leaf.key: frame.size for leaf, frame in zip(self._leaves, found, strict=True) if frame}
            if len(set(sizes.values())) > 1:
                raise ValueError(
                    f"{self._name(held, position)} has fields of differing sizes, {sizes}, so one crop cannot fit "
                    "them all. Pass resize=, or leave some out with columns=."
                )
            top, left = frames.corner(next(iter(sizes.values()), crop), crop, words)
        if self._holder.layout.moved_boxes:
            first = next(filter(None, found), None)
            self._placements[row] = first and _placement(first, (top, left), crop)
        self.present[row] = [frame is not None for frame in found]
        for leaf, frame in zip(self._leaves, found, strict=True):
            column = self.values[leaf.key]
            if isinstance(column, list):
                column[row] = frame and self._empty(leaf, leaf.shape or frame.size)
                if frame is None:
                    continue
            out = column[row]
            if self._channels_last and leaf.is_image:
                out = self._holder.memory.channels_first(out)
            if frame and not crop and leaf.shape and frame.size != leaf.shape:
                raise ValueError(self._wrong_size(held, position, leaf, frame))
            try:
                frames.paste(frame, leaf, out, top, left)
            except CellError as error:
                raise _in_field(leaf, error) from None

    def _open(self, held: HeldRows, position: int, *, whole: bool) -> list[Frame | None]:
        found: list[Frame | None] = []
        for leaf in self._leaves:
            data, checksum = held.cells[leaf.key].view(position), held.checksum(leaf, position)
            assert leaf.field is not None
            try:
                cell = None if data is None else open_cell(data, leaf.field, checksum)
                if cell and whole:
                    pixels = self._holder.memory.adopt(frames.decoded(cell, leaf, self._options.resize))
                    found.append(DecodedFrame(pixels, cell.size))
                else:
                    found.append(cell)
            except CellError as error:
                raise _in_field(leaf, error) from None
        return found

    def _empty(self, leaf: Leaf, size: tuple[int, ...], *rows: int) -> Array:
        shape = frames.planar_shape(leaf, size)
        if self._channels_last and leaf.is_image:
            shape = (*size, shape[0])
        empty = np.empty if self._options.transform else self._holder.memory.empty_batch
        return empty((*rows, *shape), np.dtype(leaf.dtype))

    def _name(self, held: HeldRows, position: int) -> str:
        store = self._holder.store
        block, row = held.locate(position)
        place = f"row {row} of {store.describe(block)}"
        if "id" not in store.schema.names:
            return place
        return f"the row with id {store.read(block, row, row + 1, ['id'])[0][0].as_py()!r} ({place})"

    def _wrong_size(self, held: HeldRows, position: int, leaf: Leaf, frame: Frame) -> str:
        kind = leaf.field and leaf.field.kind.value
        return (
            f"{self._name(held, position)} has {leaf.key!r} of size {frame.size}, but all were taken to be "
            f"{leaf.shape}. Pass resize= or crop=, or open the dataset with "
            f"fields={{{leaf.key!r}: {{'kind': {kind!r}, 'ragged': True}}}}."
        )


def _placement(frame: Frame, corner: Size, crop: Size | None) -> labels.Placement:
    height, width = frame.size
    stored = frame.stored_size if isinstance(frame, DecodedFrame) else frame.size
    visible = (min(height, crop[0]), min(width, crop[1])) if crop else frame.size
    return labels.Placement((height / stored[0], width / stored[1]), corner, visible)


def _in_field(leaf: Leaf, error: CellError) -> CellError:
    return CellError(f"field {leaf.key!r}: {str(error).rstrip('.')}.")
