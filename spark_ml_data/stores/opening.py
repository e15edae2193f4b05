"""From a path to a store: one of our tables, a Delta table, or anyone's Parquet."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace

import pyarrow.fs as pafs

from spark_ml_data.schema.fields import Field
from spark_ml_data.stores.base import Store, fingerprint_of
from spark_ml_data.stores.classes import named, with_same_names
from spark_ml_data.stores.footers import DataFile
from spark_ml_data.stores.foreign import table_files
from spark_ml_data.stores.index import build_index
from spark_ml_data.stores.listing import DELTA_FOLDER, kind_of, name_some, warn_of_others, with_partitions
from spark_ml_data.stores.locations import Location
from spark_ml_data.stores.manifest import Manifest
from spark_ml_data.stores.parquet import ParquetStore
from spark_ml_data.stores.petastorm.store import open_petastorm
from spark_ml_data.stores.retries import retried
from spark_ml_data.stores.snapshot import take_snapshot
from spark_ml_data.stores.spark_structs import converted
from spark_ml_data.stores.survey import surveyed
from spark_ml_data.stores.views import by_source


def open_store(root: Location, *, version: int | None, source_column: str | None, fields: Mapping[str, Field]) -> Store:
    info = retried(root, lambda: root.filesystem.get_file_info(root.path))
    if info.type == pafs.FileType.NotFound:
        raise FileNotFoundError(f"{root} does not exist. Give a Parquet file or folder, or a Delta table.{_hint(root)}")
    if not info.is_file and kind_of(root / DELTA_FOLDER) == pafs.FileType.Directory:
        from spark_ml_data.stores.delta import open_delta

        return open_delta(root, version=version, source_column=source_column, fields=fields)
    if version is not None:
        raise ValueError(f"version={version!r} was given, but {root} is not a Delta table. Leave version out.")
    if info.is_file:
        return _open_files(root, [DataFile("", info.size, info.mtime_ns)], source_column, fields)

    snapshot = take_snapshot(root)
    if snapshot.manifest:
        snapshot.check(root)
        warn_of_others(root, snapshot.others)
        return open_manifest(root, snapshot.manifest, source_column=source_column, fields=fields)
    interrupted = kind_of(root / "_temporary") == pafs.FileType.Directory
    if not snapshot.unlisted:
        if snapshot.markers or interrupted:
            raise FileNotFoundError(f"{root} holds only a write that has not finished. Wait for it, or run it again.")
        if snapshot.others:
            names = name_some([file.path for file in snapshot.others])
            raise ValueError(f"{root} is neither Parquet nor Delta: it holds {names}. Ingest turns files into a table.")
        raise FileNotFoundError(f"{root} is empty: it holds no Parquet file and no Delta log. Check the path.")
    if interrupted:
        warnings.warn(
            f"{root} has a _temporary folder: a write is under way or failed, so rows may be missing.", stacklevel=3
        )
    files = with_partitions(table_files(root, snapshot.unlisted, snapshot.others))
    warn_of_others(root, snapshot.others)
    return open_petastorm(root, files, source_column, fields) or _open_files(root, files, source_column, fields)


def _hint(missing: Location) -> str:
    if "*" in missing.path:
        return " Patterns are not expanded: name the folder."
    if re.fullmatch(r"\w+\.\w+\.(?!parquet$)\w+", missing.name):
        return " To read a catalog's table, pass its name to make_converter."
    return " Only dedicated compute mounts DBFS; elsewhere use a Volume." if missing.url.startswith("dbfs:") else ""


def open_manifest(
    root: Location, manifest: Manifest, *, source_column: str | None = None, fields: Mapping[str, Field] | None = None
) -> Store:
    """Opens no data file, unless the arguments ask for what was not recorded."""
    index = manifest.index
    if source_column not in (None, index.source_column):
        index = index.with_sources_from(source_column)
    # Each file's name holds the random id of its write, so the names stand for the rows wherever the table is.
    fingerprint = fingerprint_of(*(file.path for file in index.files), index.source_column or "")
    if fields:
        store = ParquetStore(root, index, "")
        schema = surveyed(store, index.samples, fields, only_declared=True)
        index = replace(index, schema=named(schema, store, vouched=with_same_names(schema, index.schema)))
    return converted(by_source(ParquetStore(root, index, fingerprint)))


def _open_files(root: Location, files: list[DataFile], source_column: str | None, fields: Mapping[str, Field]) -> Store:
    index = build_index(root, files, source_column=source_column)
    store = ParquetStore(root, index, "")
    index = replace(index, schema=named(surveyed(store, index.samples, fields), store))
    fingerprint = fingerprint_of(*(file.identity for file in files), source_column or "")
    return converted(by_source(ParquetStore(root, index, fingerprint)))
