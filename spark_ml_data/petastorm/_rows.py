"""Rows as they are stored, in each form that a reader or a user's function takes."""

import contextlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from spark_ml_data.petastorm import _values
from spark_ml_data.petastorm._dataset import Dataset
from spark_ml_data.petastorm.codecs import ScalarCodec

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class Rows:
    table: pa.Table
    dataset: Dataset
    place: str
    """For errors."""
    batched: bool
    """The batch reader leaves cells encoded."""
    with_nulls: Collection[str] = ()

    def __len__(self) -> int:
        return len(self.table)

    def values(self, name: str) -> list[Any]:
        """A field's value in each row."""
        column, field = self.table[name], self.dataset.schema.fields.get(name)
        if field is None:
            return column.to_pylist()
        if field.codec is None or isinstance(field.codec, ScalarCodec):
            return _values.row_values(column, field.numpy_dtype)
        if self.batched:
            return column.to_pylist()
        try:
            return [field.codec.decode(field, cell.as_buffer()) if cell.is_valid else None for cell in column]
        except ValueError as error:
            raise ValueError(f"field {name!r} of {self.place} cannot be decoded: {error}") from None

    def dicts(self, names: Iterable[str]) -> list[dict[str, Any]]:
        columns = {name: self.values(name) for name in names}
        if not columns:
            return [{} for _ in range(len(self))]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def array(self, name: str) -> np.ndarray:
        convert = _values.as_array if name in self.dataset.partitions else _values.as_column
        return convert(self._column(name), has_nulls=name in self.with_nulls)

    def frame(self, names: Iterable[str]) -> "pd.DataFrame":
        return _values.as_frame(pa.table({name: self._column(name) for name in names}), self.with_nulls)

    def _column(self, name: str) -> pa.ChunkedArray:
        column = self.table[name]
        if name in self.dataset.nanoseconds:
            with contextlib.suppress(pa.ArrowInvalid):  # Nanoseconds end in the year 2262.
                return column.cast(pa.timestamp("ns"))
        if name not in self.dataset.partitions:
            return column
        type = self.dataset.type_of(name)
        if pa.types.is_floating(column.type) and type == pa.string():  # Arrow would spell 1.0 as 1.
            return pa.chunked_array([self.values(name)], type)
        return column.cast(type)
