"""Folders whose Parquet files are not simply their table, because some log says which of them count."""

import json
import posixpath
import re
import warnings
from collections.abc import Sequence

import pyarrow.fs as pafs

from spark_ml_data.stores.footers import DataFile
from spark_ml_data.stores.listing import DELTA_FOLDER, entries, kind_of, name_some
from spark_ml_data.stores.locations import Location, locate
from spark_ml_data.stores.retries import retried

_TRANSACTION = re.compile(r"-tid-(\d+)-[^/]*$")
_COPY = "Copy it through Spark, with make_converter or write_dataset."


def table_files(root: Location, files: Sequence[DataFile], others: Sequence[DataFile]) -> list[DataFile]:
    """Those of a folder's Parquet files that are its table. A table whose log we do not read is refused."""
    is_iceberg = any(file.path.startswith("metadata/") and file.path.endswith(".metadata.json") for file in others)
    if is_iceberg or kind_of(root / ".hoodie") == pafs.FileType.Directory:
        format = "an Iceberg" if is_iceberg else "a Hudi"
        raise ValueError(f"{root} is {format} table, whose files also hold rows that were replaced. {_COPY}")
    above = root
    while "=" in above.name:
        above = locate(posixpath.dirname(above.url), root.storage_options)
        if kind_of(above / DELTA_FOLDER) == pafs.FileType.Directory:
            raise ValueError(
                f"{root} is a partition of the Delta table {above}, and may hold rows that were deleted. Open the "
                "table, and filter it."
            )
    if kind_of(root / "_spark_metadata") == pafs.FileType.Directory:
        warnings.warn(
            f"{root} is the output of a Spark stream, whose log is not read, so a batch that was retried may come "
            f"twice. {_COPY}",
            stacklevel=4,
        )
    return _committed(root, files) if any(_TRANSACTION.search(file.path) for file in files) else list(files)


def _committed(root: Location, files: Sequence[DataFile]) -> list[DataFile]:
    """Databricks leaves the files of failed and overwritten writes in place, and says so in markers beside them."""
    markers = {root.relative(entry.path) for entry in entries(root, recursive=True) if entry.base_name[:1] == "_"}
    commits = {path: _commit(root / path) for path in markers if posixpath.basename(path).startswith("_committed_")}
    removed = {
        posixpath.join(posixpath.dirname(path), name)
        for path, commit in commits.items()
        for name in commit.get("removed", ())
    }

    def counts(file: DataFile) -> bool:
        folder, name = posixpath.split(file.path)
        if file.path in removed:
            return False
        if not (found := _TRANSACTION.search(name)):
            return True
        if commit := commits.get(posixpath.join(folder, f"_committed_{found[1]}")):
            return name in commit.get("added", ())
        return posixpath.join(folder, f"_started_{found[1]}") not in markers

    stale = [file.path for file in files if not counts(file)]
    if len(stale) == len(files):
        raise FileNotFoundError(f"{root} holds only a write that has not finished. Wait for it, or run it again.")
    if stale:
        warnings.warn(f"{root} has files of failed or replaced writes, left out: {name_some(stale)}.", stacklevel=5)
    return [file for file in files if counts(file)]


def _commit(marker: Location) -> dict[str, set[str]]:
    text = retried(marker, marker.read_bytes)
    try:
        stored = json.loads(text)
        return {key: set(stored.get(key, ())) for key in ("added", "removed")}
    except (ValueError, TypeError, AttributeError):
        raise ValueError(f"{marker} should list the files of a write, but cannot be read. {_COPY}") from None
