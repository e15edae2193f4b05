"""What our writers saw of a Delta table's values, kept beside its log because it is known only after the commit."""

import json
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from spark_ml_data.schema.fields import Field
from spark_ml_data.stores.delta_log import read_log
from spark_ml_data.stores.listing import OWN_FOLDER, entries
from spark_ml_data.stores.locations import Location
from spark_ml_data.stores.publish import write_file
from spark_ml_data.stores.retries import retried

FORMAT_VERSION = 1

_NAME = re.compile(r"facts-(\d+)\.json")


@dataclass(frozen=True)
class Facts:
    fields: dict[str, Field | None] = field(default_factory=dict)
    """None for a list column that has null items or jagged rows."""
    source_column: str | None = None
    write_ends: tuple[int, ...] = ()
    """The time of the last file of each of our writes. A snapshot does not say which commit added a file."""


def write_facts(
    location: Location, version: int, fields: Mapping[str, Field | None], source_column: str | None
) -> None:
    """Records facts that hold for all rows of this version of the table."""
    ends = {*latest_facts(location, version).write_ends, max(read_log(location, version).written.values(), default=0)}
    stored = {
        "version": FORMAT_VERSION,
        "source_column": source_column,
        "fields": {name: known and known.to_metadata() for name, known in fields.items()},
        "write_ends": sorted(ends),
    }
    own = location / OWN_FOLDER
    draft = own / f"draft-{secrets.token_hex(8)}"
    own.filesystem.create_dir(own.path)
    write_file(draft, json.dumps(stored, indent=1).encode())
    own.filesystem.move(draft.path, (own / f"facts-{version}.json").path)


def read_facts(location: Location, version: int) -> tuple[dict[str, Field | None], str | None] | None:
    """The fields and the source column recorded for exactly this version."""
    try:
        facts = _read(location, version)
    except FileNotFoundError:
        return None
    return facts.fields, facts.source_column


def latest_facts(location: Location, version: int) -> Facts:
    """What can be relied on at this version, which others may have made by a DELETE, an OPTIMIZE or an append."""
    matches = (_NAME.fullmatch(entry.base_name) for entry in entries(location / OWN_FOLDER))
    recorded = max((int(match[1]) for match in matches if match and int(match[1]) <= version), default=None)
    facts = Facts() if recorded is None else _read(location, recorded)
    if recorded != version:
        for name, known in facts.fields.items():
            if known and "shape" in known.inferred:
                facts.fields[name] = replace(known, shape=None)
    return facts


def _read(location: Location, version: int) -> Facts:
    file = location / OWN_FOLDER / f"facts-{version}.json"
    text = retried(file, lambda: file.filesystem.open_input_file(file.path).read())
    try:
        stored = json.loads(text)
        if stored["version"] > FORMAT_VERSION:
            raise ValueError(f"it has format version {stored['version']}, which needs a newer spark-ml-data")
        fields = {name: known and Field.from_metadata(known) for name, known in stored["fields"].items()}
        return Facts(fields, stored["source_column"], tuple(stored["write_ends"]))
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{file} cannot be read: {error}. If you remove it, the table opens without it.") from error
