"""A user's function over rows, and what it does to the schema."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from spark_ml_data.petastorm.unischema import Unischema, UnischemaField


class TransformSpec:
    """`func` runs in the loader's threads: on a dict per row, or under the batch reader on a pandas DataFrame.

    `edit_fields` declares what it adds or retypes, as (name, numpy_dtype, shape, nullable) or as UnischemaFields.
    """

    def __init__(
        self,
        func: Callable[[Any], Any] | None = None,
        edit_fields: Sequence[tuple[Any, ...]] | None = None,
        removed_fields: Sequence[str] | None = None,
        selected_fields: Sequence[str] | None = None,
    ) -> None:
        if removed_fields is not None and selected_fields is not None:
            raise ValueError("TransformSpec was given both removed_fields and selected_fields. Give one of them.")
        self.func, self.selected_fields = func, selected_fields
        self.edit_fields, self.removed_fields = edit_fields or [], removed_fields or []


def edit_field(name: str, numpy_dtype: Any, shape: tuple[int | None, ...], nullable: bool = False) -> tuple[Any, ...]:
    return name, numpy_dtype, shape, nullable


def transform_schema(schema: Unischema, transform_spec: TransformSpec) -> Unischema:
    """The fields after the transform. Edited ones come last, unless `selected_fields` gives the order."""
    removed, selected = transform_spec.removed_fields, transform_spec.selected_fields
    fields = {name: field for name, field in schema.fields.items() if name not in removed}
    for edit in transform_spec.edit_fields:
        name, dtype, shape = edit[:3]
        fields.pop(name, None)
        fields[name] = UnischemaField(name, dtype, shape, None, len(edit) > 3 and bool(edit[-1]))
    if unknown := [name for name in (*removed, *(selected or ())) if name not in fields and name not in schema.fields]:
        warnings.warn(
            f"TransformSpec names {unknown}, which are not fields. Fields: {', '.join(fields)}.", stacklevel=2
        )
    names = fields if selected is None else [name for name in selected if name in fields]
    return Unischema(f"{schema._name}_transformed", [fields[name] for name in names])
