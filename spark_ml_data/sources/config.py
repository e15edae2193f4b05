"""The config that says which fields a table has, and where each source keeps them."""

import dataclasses
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from spark_ml_data.schema.declared import parse_fields
from spark_ml_data.schema.fields import PIXEL_KINDS, Field, checksum_column
from spark_ml_data.sources.documents import MAX_BYTES, check_extent, parse_yaml
from spark_ml_data.sources.encodings import ENCODING_KEYS, Encoding, parse_encoding
from spark_ml_data.sources.patterns import Pattern, parse_pattern
from spark_ml_data.stores.locations import Location, locate

Tag = str | bool | int | float
ConfigLike = str | os.PathLike[str] | Location | Mapping[str, Any]
_COLUMN_NAME = re.compile(r"[^\W_][\w-]*")


@dataclass(frozen=True)
class FileSpec:
    """Where one source keeps one field."""

    field: str
    pattern: Pattern
    optional: bool
    encoding: Encoding


@dataclass(frozen=True)
class Source:
    name: str
    root: Location
    tags: Mapping[str, Tag]
    files: tuple[FileSpec, ...]
    """The first is required, and each of its files is a sample."""


@dataclass(frozen=True)
class Config:
    fields: Mapping[str, Field]
    sources: tuple[Source, ...]
    columns: Mapping[str, type]
    """The column of each tag and {name}, with the type of its values."""

    def only(self, names: str | Iterable[str] | None) -> "Config":
        """With just these sources, and the same columns."""
        if names is None:
            return self
        wanted = [names] if isinstance(names, str) else list(names)
        known = [source.name for source in self.sources]
        unknown = [name for name in wanted if name not in known]
        if unknown or not wanted:
            fault = f"names {unknown[0]!r}, which is not a source" if unknown else "is empty"
            raise ValueError(f"sources {fault}. Sources: {', '.join(known)}.")
        return dataclasses.replace(self, sources=tuple(source for source in self.sources if source.name in wanted))


def load_config(config: ConfigLike) -> Config:
    """Relative roots start at a config file's folder or, for a dict, at the working directory."""
    if isinstance(config, Mapping):
        document, where, folder = config, "config", None
    else:
        location = locate(config)
        where = location.url
        try:
            with location.filesystem.open_input_file(location.path) as file:
                data = file.read(min(file.size(), MAX_BYTES + 1))
        except OSError as error:
            raise type(error)(f"cannot read the config {where}: {error}. Give the path of a YAML file.") from None
        document, folder = parse_yaml(data, where=where), posixpath.dirname(location.url)
    check_extent(document, where=where)

    top = _mapping(document, where, keys=("fields", "sources"), required=("fields", "sources"))
    fields = parse_fields(_mapping(top["fields"], f"{where}: fields"), where=f"{where}: fields")
    for name, field in fields.items():
        if field.kind not in PIXEL_KINDS:
            kinds = ", ".join(sorted(PIXEL_KINDS))
            raise ValueError(f"{where}: field {name!r} is of kind '{field.kind}'. Files can be read as: {kinds}.")
    sources = tuple(
        _source(name, options, fields, folder, where)
        for name, options in _mapping(top["sources"], f"{where}: sources").items()
    )
    return Config(fields, sources, _columns(fields, sources, where))


def _mapping(
    value: Any, where: str, *, keys: Collection[str] | None = None, required: Collection[str] = ()
) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not value:
        found = f"is {value!r:.60}" if value else "is empty"
        wanted = f"the keys {', '.join(required)}" if required else "lines of the form `name: ...`"
        raise ValueError(f"{where} {found}. Give it {wanted}.")
    mapping = {str(key): item for key, item in value.items()}
    for key in mapping:
        if keys is not None and key not in keys:
            raise ValueError(f"{where}: unknown key {key!r}. Use one of: {', '.join(keys)}.")
    for key in required:
        if mapping.get(key) is None:
            raise ValueError(f"{where}: the key {key!r} is missing. Add it.")
    return mapping


def _path(value: Any, where: str) -> str:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value) is int or (isinstance(value, str) and value):
        return str(value)
    raise ValueError(f'{where} is {value!r:.60}, which is not a path. Write it in quotes, as in "{{frame}}.png".')


def _source(name: str, options: Any, fields: Mapping[str, Field], folder: str | None, config: str) -> Source:
    where = f"{config}: source {name!r}"
    if not name or "/" in name:
        raise ValueError(f"{where}: a source's name starts each id, so it cannot be empty or hold a '/'. Rename it.")
    options = _mapping(options, where, keys=("root", "tags", "files"), required=("root", "files"))

    root = os.path.expanduser(_path(options["root"], f"{where}: root"))
    if folder is not None and not re.match(r"/|[A-Za-z][\w+.-]*:/", root):
        root = _below(folder, root)

    tags = _mapping(options["tags"], f"{where}: tags") if options.get("tags") else {}
    for tag, value in tags.items():
        if not isinstance(value, Tag | None) or (isinstance(value, int) and abs(value) >= 2**63):
            raise ValueError(f"{where}: tag {tag!r} is {value!r:.60}. Give it text, a 64-bit number, true or false.")

    listed = _mapping(options["files"], f"{where}: files", keys=fields)
    files = [_file(key, listed[key], fields[key], f"{where}, field {key!r}") for key in fields if key in listed]
    first = next((file for file in files if not file.optional), None)
    if first is None:
        raise ValueError(f"{where}: every file is optional, so none says what a sample is. Make one required.")
    for file in files:
        if clash := set(tags) & set(file.pattern.names):
            raise ValueError(f"{where}: {min(clash)!r} is both a tag and a name in {file.pattern.text!r}. Rename one.")
    tags = {tag: value for tag, value in tags.items() if value is not None}
    return Source(name, locate(root), tags, (first, *(file for file in files if file is not first)))


def _below(folder: str, relative: str) -> str:
    if "://" not in folder:
        return posixpath.join(folder, relative)
    # Object stores give `..` and `.` no meaning.
    scheme, _, path = folder.partition("://")
    return f"{scheme}://{posixpath.normpath(posixpath.join(path, relative))}"


def _file(name: str, options: Any, field: Field, where: str) -> FileSpec:
    if not isinstance(options, Mapping) or all(value is None for value in options.values()):
        # Unquoted, YAML reads the pattern {frame} as a mapping with no values.
        options = {"path": _path(options, where)}
    options = _mapping(options, where, keys=("path", "optional", *sorted(ENCODING_KEYS)), required=("path",))
    pattern = parse_pattern(_path(options.pop("path"), f"{where}: path"), where=where)
    optional = options.pop("optional", False)
    if not isinstance(optional, bool):
        raise ValueError(f"{where}: optional is {optional!r}. Write true or false.")
    return FileSpec(name, pattern, optional, parse_encoding(options, field, where=where))


def _columns(fields: Mapping[str, Field], sources: Iterable[Source], where: str) -> dict[str, type]:
    columns: dict[str, type] = {}
    for source in sources:
        types = {tag: type(value) for tag, value in source.tags.items()}
        types |= {name: str for file in source.files for name in file.pattern.names}
        for name, kind in types.items():
            both = {kind, columns.setdefault(name, kind)}
            if both == {int, float}:
                columns[name] = float
            elif len(both) > 1:
                raise ValueError(
                    f"{where}: {name!r} is {kind.__name__} in source {source.name!r}, and {columns[name].__name__} "
                    "in an earlier one. Put its values in quotes to make them all text."
                )

    # Spark does not tell columns apart by letter case.
    taken = {name: f"the built-in {name!r}" for name in ("source", "id", "is_padding")}
    taken |= {checksum_column(name).lower(): f"the checksum of field {name!r}" for name in fields}
    taken |= {f"{name}_present".lower(): f"the null flag of {name!r}" for name in (*fields, *columns)}
    for role, names in (("field", fields), ("tag or pattern name", columns)):
        for name in names:
            if not _COLUMN_NAME.fullmatch(name):
                raise ValueError(
                    f"{where}: the {role} {name!r} cannot name a column. "
                    "Start with a letter or digit, and go on with letters, digits, '_' and '-'."
                )
            if name.lower() in taken:
                raise ValueError(f"{where}: the {role} {name!r} clashes with {taken[name.lower()]}. Rename it.")
            taken[name.lower()] = f"the {role} {name!r}"
    return columns
