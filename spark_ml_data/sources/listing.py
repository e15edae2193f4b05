"""Finding the files that a source's patterns match, alone or as one of many workers."""

import os
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pyarrow import fs

from spark_ml_data.sources.config import Source
from spark_ml_data.stores.locations import Location

SHARES = 4096
"""Folders are dealt into this many shares, by the hash of their path."""
_ENOUGH_FOLDERS = 256


class Match(NamedTuple):
    file: int
    """An index into `Source.files`."""
    path: str
    """Below the root."""
    size: int
    names: dict[str, str]


class _Entry(NamedTuple):
    name: str
    is_folder: bool
    size: int | None


def list_files(source: Source, shares: Collection[int] = range(SHARES)) -> Iterator[Match]:
    """The matches in these shares. Workers whose shares add up to all of them find each match once between them.

    Every worker walks the top of the tree, down to the first level with enough folders to go round.
    """
    level: dict[str, list[tuple[int, dict[str, str]]]] = {"": [(file, {}) for file in range(len(source.files))]}
    depth, dealt = 0, False
    while level:
        dealing = not dealt and len(level) >= _ENOUGH_FOLDERS
        below: dict[str, list[tuple[int, dict[str, str]]]] = defaultdict(list)
        for folder, searches in level.items():
            mine = dealt or zlib.crc32(os.fsencode(f"{source.name}/{folder}")) % SHARES in shares
            if dealing and not mine:
                continue
            wanted = []
            for file, known in searches:
                step = source.files[file].pattern.levels[depth]
                if not step.is_file and not step.names and step.texts[0].isascii():
                    below[f"{folder}{step.texts[0]}/"].append((file, known))
                elif mine or not step.is_file:
                    wanted.append((file, step, known))
            for entry in _entries(folder, source) if wanted else ():
                for file, step, known in wanted:
                    if step.is_file == entry.is_folder or (names := step.match(entry.name, known)) is None:
                        continue
                    path = folder + entry.name
                    if step.is_file:
                        yield Match(file, _as_text(path, source), _size(source.root, path, entry), names)
                    else:
                        below[f"{path}/"].append((file, names))
        level, depth, dealt = below, depth + 1, dealt or dealing


def why_nothing_matches(source: Source, file: int) -> str | None:
    """A message that shows where a pattern and the folders part ways, or None if the pattern does match."""
    root, pattern = source.root, source.files[file].pattern
    if root.filesystem.get_file_info(root.path).type != fs.FileType.Directory:
        return (
            f"source {source.name!r}: its root {source.root} is not a folder. "
            "Correct `root`: a relative one starts at the config file's folder."
        )
    pending: list[tuple[int, str, dict[str, str]]] = [(0, "", {})]
    deepest, reached = -1, ""
    while pending:
        depth, folder, known = pending.pop()
        step = pattern.levels[depth]
        if depth > deepest:
            deepest, reached = depth, folder
        for entry in _entries(folder, source):
            if step.is_file != entry.is_folder and (names := step.match(entry.name, known)) is not None:
                if step.is_file:
                    return None
                pending.append((depth + 1, f"{folder}{entry.name}/", names))

    there = sorted(entry.name + "/" * entry.is_folder for entry in _entries(reached, source))
    shown = ", ".join(there[:12]) + ", ..." * (len(there) > 12) or "nothing"
    glob = " A '*' stands for itself: write a {name} in its place." * ("*" in pattern.text)
    return (
        f"source {source.name!r}: no file matches {pattern.text!r} under {source.root}. "
        f"{reached or 'The root'} holds {shown}. "
        f"Correct the pattern of {source.files[file].field!r}, or the root.{glob}"
    )


def _entries(folder: str, source: Source) -> Iterator[_Entry]:
    root = source.root
    path = f"{root.path}/{folder}".rstrip("/") or "/"
    try:
        if isinstance(root.filesystem, fs.LocalFileSystem):
            # Unlike pyarrow, scandir streams, stats nothing, and shows a broken link, which must not pass unnoticed.
            with os.scandir(path) as entries:
                yield from (_Entry(entry.name, entry.is_dir(), None) for entry in entries)
        else:
            for info in root.filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True)):
                yield _Entry(info.base_name, info.type == fs.FileType.Directory, info.size)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise OSError(f"source {source.name!r}: cannot list {path}: {error}. Check its permissions.") from None


def _size(root: Location, path: str, entry: _Entry) -> int:
    if entry.size is not None:
        return entry.size
    try:
        return os.path.getsize(f"{root.path}/{path}")
    except OSError:
        return 0  # Reading it will fail too, and report the sample.


def _as_text(path: str, source: Source) -> str:
    try:
        path.encode()
    except UnicodeEncodeError:
        raise ValueError(
            f"source {source.name!r}: the name {os.fsencode(path)!r} under {source.root} is not UTF-8. Rename the file."
        ) from None
    return path
