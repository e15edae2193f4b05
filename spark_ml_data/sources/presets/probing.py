"""Asking a root whether it has files that match a pattern."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from spark_ml_data.sources.patterns import Pattern, parse_pattern
from spark_ml_data.sources.walking import Entry, depth_first, entries
from spark_ml_data.stores.locations import Location


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> Pattern | None:
    try:
        return parse_pattern(text, where="")
    except ValueError:
        return None  # The config's own check explains it, and knows the place.


def finder(locate_root: Callable[[Any], Location], *, most_folders: int | None = None) -> Callable[[Any, str], bool]:
    """A `has` for `expand_presets`. It stops at the first match, or after looking into `most_folders`."""
    listings = functools.lru_cache(maxsize=4096)(readable_entries)

    def has(root: Any, text: str) -> bool:
        location, pattern, seen = locate_root(root), _parsed(text), set[str]()

        def listed(folder: str) -> list[Entry]:
            seen.add(folder)
            return [] if most_folders and len(seen) > most_folders else listings(location, folder)

        return pattern is not None and any(depth_first(pattern, listed))

    return has


def readable_entries(root: Location, folder: str) -> list[Entry]:
    """A search passes over a folder such as lost+found. Listing a source's files does not."""
    with contextlib.suppress(PermissionError):
        return list(entries(root, folder))
    return []
