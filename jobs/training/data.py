"""What a table offers to train on: its columns, its classes, and a split that keeps every source in training."""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import spark_ml_data as smd
from spark_ml_data import Converter
from spark_ml_data.schema.fields import Kind, field_of

Batch = dict[str, Any]

CLASS_SAMPLE_ROWS = 256


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The column that plays each part. A table with one image column gives it as both views."""

    left: str
    right: str
    disparity: str | None
    segmentation: str | None
    source: str | None
    channels: int
    ignore: int

    @property
    def names(self) -> list[str]:
        parts = [self.left, self.right, self.disparity, self.segmentation, self.source, "is_padding"]
        return [name for name in dict.fromkeys(parts) if name]

    def sources_of(self, batch: Batch) -> list[str]:
        if self.source is None:
            return ["all"] * len(batch["is_padding"])
        values = batch[self.source]
        return values if isinstance(values, list) else [str(number) for number in values.tolist()]


def open_table(url: str, source_column: str | None) -> tuple[Converter, str | None]:
    """The table, and the column that names each row's source if it has one."""
    if source_column is None:
        table = smd.open_dataset(url)
        if "source" not in table.schema.names:
            return table, None
    source_column = source_column or "source"
    table = smd.open_dataset(url, source_column=source_column)
    column = table.schema.field(source_column)
    if field_of(column) or not (pa.types.is_string(column.type) or pa.types.is_integer(column.type)):
        raise ValueError(f"--source-column is {source_column!r}. Name a plain column of text or whole numbers.")
    return table, source_column


def find_columns(schema: pa.Schema, chosen: Sequence[str] | None = None, source: str | None = None) -> Columns:
    """The first two images, the first disparity and the first mask, among `chosen` or else in the table."""
    fields = {column.name: field for column in schema if (field := field_of(column))}
    offer = ", ".join(f"{name} ({field.kind})" for name, field in fields.items()) or "none"
    for name in chosen or ():
        if name not in fields:
            raise ValueError(f"--columns names {name!r}, which is not a field of the table. Fields: {offer}.")
    names = chosen or sorted(fields, key=lambda name: (name != "left", name != "right"))
    images, disparities, masks = (
        [name for name in names if fields[name].kind == kind] for kind in (Kind.IMAGE, Kind.DISPARITY, Kind.MASK)
    )
    if not images or not (disparities or masks):
        raise ValueError(f"training needs an image field, and a disparity or a mask field. Fields: {offer}.")
    left, right = images[0], images[:2][-1]
    if fields[left].channels != fields[right].channels:
        raise ValueError(
            f"{left!r} and {right!r} differ in channels, so they are no stereo pair. Name one in --columns."
        )
    return Columns(
        left=left,
        right=right,
        disparity=disparities[0] if disparities else None,
        segmentation=masks[0] if masks else None,
        source=source,
        channels=fields[left].channels,
        ignore=fields[masks[0]].ignore if masks else 255,
    )


def count_classes(table: Converter, columns: Columns) -> int:
    """The mask's names or, with none, one more than the highest id in a sample that is the same on every rank."""
    if columns.segmentation is None:
        return 0
    if (field := field_of(table.schema.field(columns.segmentation))) and field.names:
        return len(field.names)
    highest = 1
    options: dict[str, Any] = {"mix": "even", "rows_per_epoch": CLASS_SAMPLE_ROWS} if columns.source else {}
    with table.dataloader(
        8, columns=[columns.segmentation], rank=0, world_size=1, framework="numpy", **options
    ) as loader:
        for batch in itertools.islice(loader, CLASS_SAMPLE_ROWS // 8):
            for mask in batch[columns.segmentation]:
                if mask is not None:
                    highest = max(highest, int(mask.max(where=mask != columns.ignore, initial=0)))
    return highest + 1


def split(table: Converter, columns: Columns, share: float, by: str | None) -> tuple[Converter, Converter | None]:
    """Training and validation rows. A source that the hash would give wholly to validation stays in training."""
    if share == 0:
        return table, None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*source")  # That a part lacks a source: mended below, or printed.
        parts = table.split({"train": 1 - share, "val": share}, by=by)
    train, held_out = parts["train"], parts["val"]
    if len(train) == 0:
        return table, None
    lost = [name for name, rows in table.sources.items() if rows and not train.sources.get(name)]
    if lost and columns.source:
        is_lost = pc.field(columns.source).cast(pa.string()).isin(lost)
        train, held_out = smd.union([train, held_out.filter(is_lost)]), held_out.filter(~is_lost)
    return train, held_out if len(held_out) else None
