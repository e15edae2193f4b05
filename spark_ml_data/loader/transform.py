"""The user's `transform`: a batch taken apart into rows, and what it returns put together again."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from spark_ml_data.loader.labels import NO_CLASS
from spark_ml_data.loader.layout import IS_PADDING, Form, Layout, Leaf
from spark_ml_data.loader.options import Batch, LoaderOptions, Row
from spark_ml_data.loader.values import blank
from spark_ml_data.order import random
from spark_ml_data.schema.cells import null_value
from spark_ml_data.schema.fields import Kind

REMEMBERED_TRIALS = 256


class Transformer:
    def __init__(self, layout: Layout, options: LoaderOptions) -> None:
        assert options.transform is not None
        self._transform = options.transform
        self._channels_last = options.channels_last
        self._leaves = {leaf.key: leaf for leaf in layout.leaves}
        self._any_nullable = any(leaf.nullable for leaf in layout.leaves)
        self._reshaped: set[str] = set()
        self._trials: dict[object, Row] = {}

    def row(self, columns: Batch, index: int) -> Row:
        """One row of gathered columns, for every leaf but the pixels."""
        row: Row = {}
        for key, leaf in self._leaves.items():
            null = leaf.form is Form.PIXELS or (leaf.nullable and not columns[leaf.present_key][index])
            row[key] = None if null else columns[key][index]
        return row

    def apply(self, row: Row, rng: np.random.Generator) -> Row:
        result = self._transform(dict(row), rng)
        if not isinstance(result, Mapping):
            raise TypeError(f"transform returned {type(result).__name__}. Return the row, as a dict.")
        if IS_PADDING in result:
            raise ValueError(f"transform returned the key {IS_PADDING!r}, which the loader sets. Use another name.")
        result = {key: _as_numpy(value) for key, value in result.items()}
        for key, given in row.items():
            if isinstance(given, np.ndarray) and getattr(result.get(key), "shape", given.shape) != given.shape:
                self._reshaped.add(key)
        return result

    def collate(self, inputs: list[Row], outputs: list[Row]) -> Batch:
        trial = self._trial(inputs)
        batch: Batch = {}
        keys = dict.fromkeys(key for row in (*outputs, trial) for key in row)
        for key in keys:
            leaf, column = self._leaves.get(key), [row.get(key) for row in outputs]
            present = np.array([value is not None for value in column])
            example = column[int(present.argmax())] if present.any() else trial.get(key)
            if example is None and leaf:
                example = _placeholder(leaf, inputs[0])
            batch[key] = self._column(key, leaf, column, example)
            # Nothing proves that a key of the transform's own has no null, if any column may have one.
            if (leaf.nullable if leaf else self._any_nullable) or not present.all():
                if f"{key}_present" in keys:
                    raise ValueError(f"transform returned '{key}_present', which the loader sets. Use another name.")
                batch[f"{key}_present"] = present
        return batch

    def _trial(self, inputs: list[Row]) -> Row:
        """Where a field is null throughout a batch, a made-up value shows what the transform turns it into."""
        absent = tuple(key for key in self._leaves if all(row[key] is None for row in inputs))
        made_up = {key: _placeholder(self._leaves[key], inputs[0]) for key in absent}
        if all(value is None for value in made_up.values()):
            return {}
        row = inputs[0] | made_up
        signature = (absent, *(getattr(value, "shape", value is None) for value in row.values()))
        trial = self._trials.get(signature)
        if trial is None:
            trial = {}
            # The transform may refuse made-up values. The schema then gives the dtype and shape.
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                copies = {key: value.copy() if isinstance(value, np.ndarray) else value for key, value in row.items()}
                trial = {key: _outline(value) for key, value in self.apply(copies, random.generator([0])).items()}
            if len(self._trials) >= REMEMBERED_TRIALS:
                self._trials.clear()
            self._trials[signature] = trial
        return trial

    def _column(self, key: str, leaf: Leaf | None, column: list[Any], example: Any) -> Any:
        given = [value for value in column if value is not None] or [example]
        if not all(map(_is_numeric, given)):
            return column
        arrays = [self._arranged(np.asarray(value), leaf) for value in given]
        shape = arrays[0].shape
        was_ragged = leaf is not None and leaf.form in (Form.RAGGED, Form.PIXELS) and not leaf.shape
        rest = iter(arrays)
        # A transform that drops a box has not given all rows one shape.
        reshaped = key in self._reshaped and not (leaf and leaf.kind is Kind.BOXES)
        if (was_ragged and not reshaped) or any(array.shape != shape for array in arrays):
            return [None if value is None else np.array(next(rest), order="C") for value in column]
        stacked = np.empty((len(column), *shape), np.result_type(*{array.dtype for array in arrays}))
        for index, value in enumerate(column):
            stacked[index] = _null(leaf, stacked.dtype) if value is None else next(rest)
        return stacked

    def _arranged(self, array: np.ndarray, leaf: Leaf | None) -> np.ndarray:
        if self._channels_last or not (leaf and leaf.field and leaf.is_image) or array.ndim != 3:
            return array
        # Such as albumentations' ToTensorV2 gives.
        already_first = array.shape[0] == leaf.field.channels and array.shape[2] > 4
        return array if already_first else array.transpose(2, 0, 1)


def _as_numpy(value: Any) -> Any:
    return value.numpy(force=True) if type(value).__module__.startswith("torch") and hasattr(value, "numpy") else value


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufc"
    return isinstance(value, int | float)


def _outline(value: Any) -> Any:
    """An array's shape and dtype, without its memory."""
    return np.broadcast_to(np.zeros((), value.dtype), value.shape) if isinstance(value, np.ndarray) else value


def _null(leaf: Leaf | None, dtype: np.dtype) -> Any:
    if leaf and leaf.field and leaf.form is Form.PIXELS:
        null = null_value(leaf.field)
        return null if dtype.kind == "f" or null == null else 0
    return NO_CLASS if leaf and leaf.kind is Kind.CLASS and dtype.kind == "i" else blank(dtype)


def _placeholder(leaf: Leaf, row: Row) -> Any:
    """A value of this leaf, of the size that it would have in this row."""
    if leaf.dtype is None:
        return None
    if leaf.is_boxes:
        return np.array([[0, 0, 1, 1]], leaf.dtype)
    shape = leaf.shape
    if leaf.form is Form.PIXELS and leaf.field:
        sizes = (value.shape[:2] for value in row.values() if isinstance(value, np.ndarray) and value.ndim > 1)
        shape = (*(shape or next(sizes, (1, 1))), *[leaf.field.channels] * leaf.is_image)
    return np.ones((1,) if shape is None else shape, leaf.dtype)[()]
