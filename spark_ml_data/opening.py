"""The functions that open data with no Spark. Each wraps one kind of store in a converter."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spark_ml_data.converter import Converter
from spark_ml_data.schema.declared import parse_fields
from spark_ml_data.sources.config import ConfigLike
from spark_ml_data.sources.in_place import open_file_store
from spark_ml_data.stores.cassandra.opening import open_cassandra_store
from spark_ml_data.stores.locations import Location, locate
from spark_ml_data.stores.opening import open_store
from spark_ml_data.stores.recordio.files import Path
from spark_ml_data.stores.recordio.opening import open_recordio_store


def open_dataset(
    url: str | os.PathLike[str] | Location,
    *,
    version: int | None = None,
    source_column: str | None = None,
    fields: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Converter:
    """Opens Parquet or Delta in place, with no Spark.

    `version` is a Delta version, by default the latest. `source_column` holds each row's source. `fields` declares
    kinds, as in `{"content": {"kind": "image"}}`. `storage_options` go to the object store's client.
    """
    if isinstance(url, list | tuple):
        raise TypeError(
            f"open_dataset takes one path, not a {type(url).__name__}. Open each, and join them with union."
        )
    location = locate(url, storage_options)
    declared = parse_fields(fields, where="fields") if fields else {}
    return Converter(open_store(location, version=version, source_column=source_column, fields=declared), location)


def open_files(
    config: ConfigLike,
    *,
    sources: str | Sequence[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    on_error: str = "raise",
) -> Converter:
    """A config's folders as a dataset, with no Spark and nothing converted. It has the rows that ingest would write.

    `sources` picks some of the config's. `fields` adds a `dtype`, a `shape` or `ragged` to the config's fields.
    `on_error="skip"` leaves out the samples that lack a file or a label, with a warning.
    """
    return Converter(open_file_store(config, sources=sources, fields=fields, on_error=on_error))


def open_recordio(
    paths: Path | Sequence[Path],
    *,
    payload: str = "bytes",
    names: Sequence[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    rows_per_record: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Converter:
    """Opens Paddle's or MXNet's RecordIO in place: a file, a folder, a glob, or a list of those.

    The `payload` "bytes" gives the column `record`. "image" gives MXNet's `image`, `label` and `id`. "tensors" gives a
    column for each of `names`, and a row for each sample of Paddle's mini-batches. Those are counted by reading the
    files once, unless `rows_per_record` promises how many every record has. `fields` declares kinds.
    """
    declared = parse_fields(fields, where="fields") if fields else {}
    store = open_recordio_store(
        paths,
        payload=payload,
        names=names,
        fields=declared,
        rows_per_record=rows_per_record,
        storage_options=storage_options,
    )
    return Converter(store)


def open_cassandra(
    table: str,
    hosts: str | Iterable[str],
    *,
    fields: Mapping[str, Any] | None = None,
    id_column: str = "id",
    metadata_table: str | None = None,
    source_column: str | None = None,
    ids: Iterable[Any] | None = None,
    id_file: str | os.PathLike[str] | None = None,
    **connection: Any,
) -> Converter:
    """Opens the table `keyspace.name`, whose rows are then fetched by id, many at a time.

    The rows are those of `metadata_table`, whose columns can be filtered on at no cost, or just `ids`. The list is
    saved in `id_file`, and taken from there once it exists. docs/cassandra.md describes the options of `connection`,
    such as `port`, `username`, `password`, `tls` and `ca_file`.
    """
    store = open_cassandra_store(
        table,
        hosts,
        connection,
        fields=fields,
        id_column=id_column,
        metadata_table=metadata_table,
        source_column=source_column,
        ids=ids,
        id_file=id_file,
    )
    return Converter(store)
