"""pyarrow's tuple filters as an expression. A partition's value may be a number, or spelt as its folder does."""

import functools
import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spark_ml_data.schema.declared import one_of

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda column, values: column.isin(values),
    "not in": lambda column, values: ~column.isin(values),
}


def expression(filters: Any, schema: pa.Schema, partitions: Mapping[str, pa.DataType]) -> pc.Expression:
    """`partitions` has the type in which the reader gives each."""

    def term(name: str, comparison: str, value: Any) -> pc.Expression:
        one_of("a filter's operator", comparison, tuple(_OPERATORS))
        is_set = comparison in ("in", "not in")
        if is_set and isinstance(value, str):
            raise ValueError(f"the filter on {name!r} has {comparison!r} and the text {value!r}. Give [{value!r}].")
        column, values = pc.field(name), list(value) if is_set else [value]
        if (type := partitions.get(name)) is not None:
            stored = schema.field(name).type
            is_text = stored == pa.string()
            if not is_text:
                type = stored
            elif type == pa.string() and any(map(_is_integer, values)):
                # As text, 07 would not equal 7, and 11 would come before 5.
                type = pa.int64()
            if is_text and type != pa.string():
                column = column.cast(type)
            values = [pa.scalar(v).cast(type).as_py() if is_text or isinstance(v, str) else v for v in values]
        return _OPERATORS[comparison](column, values if is_set else values[0])

    alternatives = [filters] if isinstance(filters[0][0], str) else filters
    each = (functools.reduce(operator.and_, (term(*given) for given in terms)) for terms in alternatives)
    return functools.reduce(operator.or_, each)


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)
