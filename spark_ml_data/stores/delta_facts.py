"""What our writers saw of a Delta table's values, kept beside its log because it is known only after the commit."""

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from spark_ml_data.schema.fields import Field
from spark_ml_data.stores.census import Census, census_from_json, census_to_json
from spark_ml_data.stores.delta_log import DeltaLog
from spark_ml_data.stores.footers import DataFile
from spark_ml_data.stores.index import Index
from spark_ml_data.stores.listing import OWN_FOLDER, entries
from spark_ml_data.stores.locations import Location
from spark_ml_data.stores.manifest import Manifest, read_manifest
from spark_ml_data.stores.publish import remove_file, write_file
from spark_ml_data.stores.retries import retried

FORMAT_VERSION = 1

_FACTS = re.compile(r"facts-(\d+)\.json")
_INDEX = re.compile(r"index-(\d+)\.zip")


@dataclass(frozen=True, kw_only=True)
class Facts:
    fields: Mapping[str, Field | None] = field(default_factory=dict)
    """None for a list column that has null items or jagged rows."""
    source_column: str | None = None
    write_ends: tuple[int, ...] = ()
    """The time of the last file of each of our writes. A snapshot does not say which commit added a file."""
    census: Census = field(default_factory=dict)
    is_current: bool = False
    """Whether they were recorded for this very version, and so hold for all its rows."""


def latest_facts(location: Location, log: DeltaLog) -> Facts:
    """What can be relied on at this version, which others may have made by a DELETE, an OPTIMIZE or an append."""
    recorded = max((number for number in _numbers(location, _FACTS) if number <= log.version), default=None)
    facts = Facts() if recorded is None else _read(location, recorded, log.table_id)
    if recorded == log.version:
        return facts
    fields = {
        name: replace(known, shape=None) if known and "shape" in known.inferred else known
        for name, known in facts.fields.items()
    }
    return replace(facts, fields=fields, census={}, is_current=False)


def save_facts(location: Location, log: DeltaLog, facts: Facts) -> None:
    stored = {
        "version": FORMAT_VERSION,
        "table_id": log.table_id,
        "source_column": facts.source_column,
        "fields": {name: known and known.to_metadata() for name, known in facts.fields.items()},
        "write_ends": facts.write_ends,
        "census": census_to_json(facts.census),
    }
    _put(location, f"facts-{log.version}.json", json.dumps(stored, indent=1).encode())


def save_index(location: Location, version: int, index: Index) -> None:
    """Only the newest is kept: an earlier version opens from its files' footers."""
    _put(location, f"index-{version}.zip", Manifest(number=version, index=index).to_bytes())
    for number in _numbers(location, _INDEX):
        if number < version:
            remove_file(location / OWN_FOLDER / f"index-{number}.zip")


def saved_index(location: Location, version: int, files: Sequence[DataFile]) -> Index | None:
    """The index of exactly these files, if it was saved."""
    try:
        index = read_manifest(location, version, f"index-{version}.zip").index
    except (FileNotFoundError, ValueError):  # The footers say all that it does.
        return None
    if [file.identity for file in index.files] != [file.identity for file in files]:
        return None
    return replace(index, files=tuple(files))


def _numbers(location: Location, name: re.Pattern[str]) -> list[int]:
    return [int(match[1]) for entry in entries(location / OWN_FOLDER) if (match := name.fullmatch(entry.base_name))]


def _put(location: Location, name: str, data: bytes) -> None:
    own = location / OWN_FOLDER
    draft = own / f"draft-{secrets.token_hex(8)}"
    own.filesystem.create_dir(own.path)
    write_file(draft, data)
    own.filesystem.move(draft.path, (own / name).path)


def _read(location: Location, version: int, table_id: str) -> Facts:
    file = location / OWN_FOLDER / f"facts-{version}.json"
    text = retried(file, lambda: file.filesystem.open_input_file(file.path).read())
    try:
        stored = json.loads(text)
        if stored["version"] > FORMAT_VERSION:
            raise ValueError(f"it has format version {stored['version']}, which needs a newer spark-ml-data")
        if stored.get("table_id", table_id) != table_id:  # Left by an earlier table in this folder.
            return Facts()
        return Facts(
            fields={name: known and Field.from_metadata(known) for name, known in stored["fields"].items()},
            source_column=stored["source_column"],
            write_ends=tuple(stored["write_ends"]),
            census=census_from_json(stored.get("census", {})),
            is_current=True,
        )
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{file} cannot be read: {error}. If you remove it, the table opens without it.") from error
