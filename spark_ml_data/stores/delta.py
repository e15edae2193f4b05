"""A Delta table read in place: the Parquet files of one version, less its deleted rows, under its column names."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from spark_ml_data.schema.declared import is_integer
from spark_ml_data.schema.fields import METADATA_KEY, Field, with_field
from spark_ml_data.stores.base import Store, fingerprint_of
from spark_ml_data.stores.columns import is_list, plain
from spark_ml_data.stores.delta_facts import latest_facts
from spark_ml_data.stores.delta_log import read_log
from spark_ml_data.stores.footers import FIELD_ID_KEY, PHYSICAL_NAME_KEY
from spark_ml_data.stores.index import build_index
from spark_ml_data.stores.listing import by_name
from spark_ml_data.stores.locations import Location
from spark_ml_data.stores.parquet import ParquetStore
from spark_ml_data.stores.spark_structs import converted
from spark_ml_data.stores.survey import leaves, surveyed
from spark_ml_data.stores.views import by_source, without_rows


def open_delta(root: Location, *, version: int | None, source_column: str | None, fields: Mapping[str, Field]) -> Store:
    if version is not None and not (is_integer(version) and version >= 0):
        raise ValueError(f"version is {version!r}. Give a Delta version of {root}: a whole number from 0.")
    log = read_log(root, None if version is None else int(version))
    facts = latest_facts(root, log.version)
    mapping = pa.schema(_mapped(log.schema, log.column_mapping, facts.fields, ""))
    if source_column is None and facts.source_column in mapping.names:
        source_column = facts.source_column
    plain_lists = {name: None for name, _ in leaves(mapping) if name in facts.fields and facts.fields[name] is None}

    # A log lists its files in no fixed order: a checkpoint changes it.
    files = [
        replace(file, constants={name: value.cast(mapping.field(name).type) for name, value in file.constants.items()})
        for file in sorted(
            log.files, key=lambda file: (bisect_left(facts.write_ends, log.written[file.path]), by_name(file))
        )
    ]
    index = build_index(root, files, source_column=source_column, mapping=mapping)
    fingerprint = fingerprint_of(log.table_id, log.schema_json, source_column or "", *(file.path for file in files))

    def keep(path: str) -> np.ndarray:
        return np.unpackbits(np.frombuffer(log.deleted[path], np.uint8)) == 0

    # Deleted rows are surveyed too, which can only make a field wider or ragged.
    index = replace(
        index, schema=surveyed(ParquetStore(root, index, "", mapping), index.samples, {**plain_lists, **fields})
    )
    masks = ((number, keep(file.path)) for number, file in enumerate(files) if file.path in log.deleted)
    return converted(by_source(without_rows(ParquetStore(root, index, fingerprint, mapping), index.blocks[0], masks)))


def _mapped(
    columns: Iterable[pa.Field], mode: str, recorded: Mapping[str, Field | None], prefix: str
) -> list[pa.Field]:
    """The columns in plain types, each with its kind and with the name or id that files know it by."""

    def mapped_type(type: pa.DataType, name: str) -> pa.DataType:
        if pa.types.is_struct(type):
            return pa.struct(_mapped(type, mode, recorded, name + "."))
        if pa.types.is_map(type):
            return pa.map_(mapped_type(type.key_type, "\0"), mapped_type(type.item_type, "\0"))
        return pa.list_(mapped_type(type.value_type, "\0")) if is_list(type) else plain(type)

    mapped = []
    for column in columns:
        found, name = column.metadata or {}, prefix + column.name
        physical = found.get(b"delta.columnMapping.physicalName") if mode != "none" else None
        metadata = {PHYSICAL_NAME_KEY: (physical.decode() if physical else column.name).lower()}
        if mode == "id":
            metadata[FIELD_ID_KEY] = found[b"delta.columnMapping.id"]
        if kind := found.get(METADATA_KEY.encode()):
            metadata[METADATA_KEY.encode()] = kind
        field = pa.field(column.name, mapped_type(column.type, name), metadata=metadata)
        mapped.append(with_field(field, known) if (known := recorded.get(name)) else field)
    return mapped
