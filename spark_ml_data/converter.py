"""Converter: a dataset, or a view of one, that hands out loaders."""

import html
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs as pafs

from spark_ml_data.schema.fields import Kind, field_of
from spark_ml_data.stores import subsets
from spark_ml_data.stores.base import Store, rows_by_source
from spark_ml_data.stores.caches import delete_cache
from spark_ml_data.stores.classes import fields_in
from spark_ml_data.stores.listing import kind_of
from spark_ml_data.stores.locations import Location
from spark_ml_data.stores.union import Union
from spark_ml_data.text import counted, printable

if TYPE_CHECKING:
    from PIL.Image import Image

    from spark_ml_data.frameworks.loader import Loader

_SOURCES_SHOWN = 20


class Converter:
    """A dataset as it was when opened. It holds no rows, and can be pickled and sent to each rank."""

    def __init__(self, store: Store, location: Location | None = None) -> None:
        """`location` is given only for a whole table, not for a view or a union."""
        self._store = store
        self._location = location

    def __len__(self) -> int:
        return int(self._store.blocks.rows.sum())

    @property
    def schema(self) -> pa.Schema:
        return self._store.schema

    @property
    def url(self) -> str:
        return self._store.url

    @property
    def version(self) -> int | None:
        """The version of the Delta table that was opened. None for any other dataset, and for a union."""
        return self._store.version

    @property
    def sources(self) -> dict[str, int]:
        """The rows of each source that has any, by name."""
        return rows_by_source(self._store)

    def classes(self, name: str) -> list[str]:
        """The names behind the ids of a class, mask or box field. A view has the same ids as the whole dataset."""
        fields = {".".join(path): field for path, _, field in fields_in(self.schema)}
        field = fields.get(name)
        if field is None or field.kind not in (Kind.CLASS, Kind.MASK, Kind.BOXES):
            known = ", ".join(key for key, other in fields.items() if other.names is not None) or "none"
            raise ValueError(
                f"{name!r} is not a class, mask or box field of {self.url}. Fields with classes: {known}. To make a "
                f"column one, open the dataset with fields={{{name!r}: {{'kind': 'class'}}}}."
            )
        if field.names is None:
            raise ValueError(
                f"field {name!r} of {self.url} holds ids that have no names. Open the dataset with "
                f"fields={{{name!r}: {{'kind': '{field.kind}', 'names': [...]}}}}."
            )
        return list(field.names)

    def dataloader(self, batch_size: int, **options: Any) -> "Loader":
        """A loader over this rank's shard. `Loader` describes the options."""
        from spark_ml_data.frameworks.loader import Loader

        return Loader(self._store, batch_size, **options)

    def filter(self, predicate: pc.Expression) -> "Converter":
        """The rows for which a pyarrow expression is true. They are found now, so that ranks share them evenly."""
        return Converter(subsets.filtered(self._store, predicate))

    def split(self, shares: Mapping[str, float], *, by: str | None = None, seed: int = 0) -> dict[str, "Converter"]:
        """Disjoint views of about these shares, chosen by a hash of the column `by`.

        Where `by` is not given or is null, `id` is hashed, and failing that the row's position. Rows with one key stay
        together, and stay in their part when the table grows.
        """
        parts = {name: Converter(view) for name, view in subsets.split(self._store, shares, by=by, seed=seed).items()}
        for name, part in parts.items():
            if lacking := sorted(self.sources.keys() - part.sources.keys()):
                warnings.warn(
                    f"the part {name!r} has no row of the source{'s' * (len(lacking) > 1)} {', '.join(lacking)}. "
                    "Give it a larger share, or split by a column with more values, or with another seed.",
                    stacklevel=2,
                )
        return parts

    def preview(
        self, *, sources: Iterable[str] | None = None, rows: int = 4, height: int = 128, seed: int = 0
    ) -> "Image":
        """A contact sheet of so many rows of each source, as one Pillow image, which a notebook shows."""
        from spark_ml_data.reports.sheets import contact_sheets

        return contact_sheets(self._store, sources=sources, rows=rows, height=height, seed=seed)

    def delete(self) -> None:
        """Removes a cache that `make_converter` wrote. Anything else is refused with a PermissionError."""
        if self._location is None:
            raise PermissionError(
                f"this is a view or a union of {self.url}, so nothing was deleted. Call delete() on the converter "
                "that make_converter returned."
            )
        if kind_of(self._location) != pafs.FileType.NotFound:
            delete_cache(self._location)

    def __repr__(self) -> str:
        sources = [f"{name}: {rows:,}" for name, rows in self.sources.items()]
        shown = ", ".join(sources[:_SOURCES_SHOWN] + ["..."] * (len(sources) > _SOURCES_SHOWN))
        return printable(f"<Converter {self.url}: {len(self):,} rows, {len(self.schema)} columns, sources {{{shown}}}>")

    def _repr_html_(self) -> str:
        sources = [(name, f"{rows:,}") for name, rows in self.sources.items()]
        if len(sources) > _SOURCES_SHOWN:
            sources[_SOURCES_SHOWN:] = [(f"{len(sources) - _SOURCES_SHOWN:,} more", "")]
        columns = [(column.name, *_summary(column), "yes" if column.nullable else "no") for column in self.schema]
        return (
            f"<div><p><b>{html.escape(self.url)}</b>: {len(self):,} rows</p>"
            f"{_html_table(('source', 'rows'), sources)}"
            f"{_html_table(('column', 'type', 'shape', 'may be null'), columns)}</div>"
        )


def _summary(column: pa.Field) -> tuple[str, str]:
    field = field_of(column)
    if field is None:
        return str(column.type), ""
    shape = " x ".join(map(str, field.shape)) if field.shape else "varies" if field.ragged else ""
    if field.names is not None:
        return f"{field.kind} ({counted(len(field.names), 'name')})", shape
    return f"{field.kind} ({field.dtype or column.type})", shape


def _html_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def union(converters: Iterable[Converter] | Mapping[str, Converter]) -> Converter:
    """Several datasets as one, with nulls for the columns that one lacks. Nothing is rewritten.

    In a list, sources keep their names. In a dict, each dataset becomes one source, named by its key.
    """
    if isinstance(converters, Converter):
        raise TypeError("union takes a list or a dict of converters, as in union([first, second]).")
    names = list(converters) if isinstance(converters, Mapping) else None
    parts = list(converters.values() if isinstance(converters, Mapping) else converters)
    if not parts:
        raise ValueError("union was given no dataset. Pass a list or a dict of converters.")
    for part in parts:
        if not isinstance(part, Converter):
            raise TypeError(f"union takes converters, not {part!r}. Open each dataset with open_dataset first.")
    for name in names or ():
        if not isinstance(name, str):
            raise TypeError(f"union's keys name the sources, so they must be strings, not {name!r}.")
    return Converter(Union([part._store for part in parts], names))
