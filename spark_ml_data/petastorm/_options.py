"""Those arguments of `make_reader` and `make_batch_reader` that have an effect here, checked once."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from spark_ml_data.order.options import whole_number
from spark_ml_data.petastorm.predicates import PredicateBase
from spark_ml_data.petastorm.transform import TransformSpec
from spark_ml_data.schema.declared import one_of


@dataclass(frozen=True, kw_only=True)
class Options:
    schema_fields: Any
    reader_pool_type: str
    workers_count: int
    seed: int | None
    shuffle_rows: bool
    shuffle_row_groups: bool
    shuffle_row_drop_partitions: int
    predicate: PredicateBase | None
    rowgroup_selector: Any
    num_epochs: int | None
    cur_shard: int | None
    shard_count: int | None
    shard_seed: int | None
    cache_type: str | None
    cache_location: str | None
    cache_size_limit: int | None
    transform_spec: TransformSpec | None
    filters: Any
    storage_options: Mapping[str, Any] | None = dataclasses.field(repr=False)
    filesystem: Any = dataclasses.field(repr=False)

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """The other arguments only tuned petastorm's queues, serialisers and drivers."""
        return cls(**{field.name: arguments[field.name] for field in dataclasses.fields(cls)})

    def __post_init__(self) -> None:
        one_of("reader_pool_type", self.reader_pool_type, ("thread", "process", "dummy"))
        one_of("cache_type", self.cache_type or "null", ("null", "local-disk"))
        whole_number("shuffle_row_drop_partitions", self.shuffle_row_drop_partitions, least=1)
        if self.reader_pool_type != "dummy":
            whole_number("workers_count", self.workers_count, least=1)
        for name, least in (("num_epochs", 1), ("cur_shard", 0), ("shard_count", 1), ("seed", None)):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), least=least)
        shard, count = self.cur_shard, self.shard_count
        if (shard is None) != (count is None) or (shard or 0) >= (count or 1):
            raise ValueError(
                f"cur_shard is {shard} and shard_count is {count}. Give both, with cur_shard below shard_count, "
                "or neither."
            )
        if not isinstance(self.transform_spec, TransformSpec | None):
            raise TypeError(f"transform_spec is {self.transform_spec!r}. Give TransformSpec(func).")
        if self.rowgroup_selector is not None:
            raise NotImplementedError(
                "rowgroup_selector is not supported, as petastorm's row group indexes are not read. Choose the rows "
                "with predicate= or filters=."
            )
