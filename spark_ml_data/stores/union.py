"""Several stores as one, end to end."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spark_ml_data.stores.base import Blocks, Store, fingerprint_of, runs, table_of
from spark_ml_data.stores.classes import adopted
from spark_ml_data.stores.columns import conform, unify
from spark_ml_data.stores.views import scan_blocks

SOURCE = "source"


class Union(Store):
    """With `names`, each part is one source. Otherwise sources keep their names, and those of one name join."""

    def __init__(self, parts: Sequence[Store], names: Sequence[str] | None = None) -> None:
        self._parts = tuple(parts)
        self._names = tuple(frozenset(part.schema.names) for part in parts)
        labels = [part.sources if names is None else [names[n]] * len(part.sources) for n, part in enumerate(parts)]
        self.sources = tuple(dict.fromkeys(name for part in labels for name in part))
        numbers = {name: number for number, name in enumerate(self.sources)}
        self.blocks = Blocks(
            np.concatenate([part.blocks.rows for part in parts]),
            np.concatenate([part.blocks.nbytes for part in parts]),
            np.concatenate(
                [
                    np.array([numbers[name] for name in own], np.int64)[part.blocks.source]
                    for part, own in zip(parts, labels, strict=True)
                ]
            ),
        )
        self._firsts = np.cumsum([0] + [len(part.blocks) for part in parts])
        self.url = f"union({', '.join(part.url for part in parts)})"
        self.schema = _widened(parts)
        self._types = {column.name: column.type for column in self.schema}
        self.source_column = SOURCE
        self.concurrent_reads = max(part.concurrent_reads for part in parts)
        self.splits = max(part.splits for part in parts)
        self.fingerprint = fingerprint_of(*(part.fingerprint for part in parts), self.blocks.source, *self.sources)

    def read(self, block: int, start: int, stop: int, columns: Sequence[str]) -> pa.Table:
        return self._through(lambda part: part.read, block, start, stop, columns)

    def lend(self, block: int, start: int, stop: int, columns: Sequence[str]) -> pa.Table:
        return self._through(lambda part: part.lend, block, start, stop, columns)

    def _through(
        self,
        reader: Callable[[Store], Callable[..., pa.Table]],
        block: int,
        start: int,
        stop: int,
        columns: Sequence[str],
    ) -> pa.Table:
        number = int(self._part_of(block))
        table = reader(self._parts[number])(block - int(self._firsts[number]), start, stop, self._own(number, columns))
        return self._widen(table, columns, self.blocks.source[block : block + 1], np.array([stop - start]))

    def lists(self, block: int, start: int, stop: int, columns: Sequence[str]) -> dict[str, list[Any]]:
        number = int(self._part_of(block))
        own = [name for name in columns if name in self._alike[number]]
        found = self._parts[number].lists(block - int(self._firsts[number]), start, stop, own)
        found |= {name: [None] * (stop - start) for name in columns if name not in self._names[number]}
        if SOURCE in columns:
            found[SOURCE] = [self.sources[self.blocks.source[block]]] * (stop - start)
        return found

    def stamp(self) -> str:
        return "".join(part.stamp() for part in self._parts)

    def describe(self, block: int) -> str:
        number = int(self._part_of(block))
        return self._parts[number].describe(block - int(self._firsts[number]))

    def scan(self, blocks: NDArray[np.int64], columns: Sequence[str]) -> Iterator[pa.Table]:
        numbers = self._part_of(blocks)
        for span in runs(numbers):
            number = numbers[span.start]
            first = self._firsts[number]
            for own, table in scan_blocks(self._parts[number], blocks[span] - first, self._own(number, columns)):
                yield self._widen(table, columns, self.blocks.source[own + first], self.blocks.rows[own + first])

    def may_match(self, predicate: pc.Expression, columns: Sequence[str]) -> NDArray[np.bool_]:
        return np.concatenate(
            [
                part.may_match(predicate, columns)
                if self._alike[number].issuperset(columns)
                else np.ones(len(part.blocks), bool)
                for number, part in enumerate(self._parts)
            ]
        )

    @cached_property
    def _alike(self) -> list[set[str]]:
        """For each part, the columns whose values mean the same there as here."""
        same = (
            {column.name for column in part.schema if column.type == self._types[column.name]} for part in self._parts
        )
        return [names - {SOURCE} for names in same]

    def _part_of(self, blocks: int | NDArray[np.int64]) -> NDArray[np.int64]:
        return np.asarray(np.searchsorted(self._firsts, blocks, "right") - 1)

    def _own(self, number: int, columns: Sequence[str]) -> list[str]:
        return [name for name in columns if name in self._names[number] and name != SOURCE]

    def _widen(
        self, table: pa.Table, columns: Sequence[str], source: NDArray[np.int64], rows: NDArray[np.int64]
    ) -> pa.Table:
        found = {
            name: column
            if self._types[name] == pa.binary() and _is_lent(column)
            else conform(column, self._types[name])
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
        if SOURCE in columns:
            found[SOURCE] = pa.array(self.sources, pa.string()).take(np.repeat(source, rows))
        count = int(rows.sum())
        arrays = [found[name] if name in found else pa.nulls(count, self._types[name]) for name in columns]
        return table_of(arrays, columns, count)


def _is_lent(column: pa.ChunkedArray) -> bool:
    return pa.types.is_dictionary(column.type) and column.type.value_type == pa.binary()


def _widened(parts: Sequence[Store]) -> pa.Schema:
    source = pa.field(SOURCE, pa.string(), nullable=False)
    columns: list[pa.Field] = []
    for number, part in enumerate(parts):
        own = [source if column.name == SOURCE else column for column in part.schema]
        if SOURCE not in part.schema.names:
            own.append(source)
        elif part.source_column != SOURCE:
            warnings.warn(
                f"the union replaces the values in the column 'source' of {part.url} with the names of its sources. "
                "To make those values the sources, open it with source_column='source' and pass a list.",
                stacklevel=4,
            )
        between = (" and ".join(earlier.url for earlier in parts[:number]), part.url)
        columns = unify(columns, own, between=between, widen=True) if number else own
    return reduce(adopted, parts, pa.schema(columns))
