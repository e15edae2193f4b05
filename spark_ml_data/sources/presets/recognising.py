"""Finding the presets' datasets in a tree of folders."""

import functools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from spark_ml_data.sources.patterns import Pattern, is_litter, parse_pattern
from spark_ml_data.sources.presets.catalogue import Layout, Preset, catalogue
from spark_ml_data.sources.presets.probing import finder, readable_entries
from spark_ml_data.stores.locations import Location

MAX_DEPTH = 3
MOST_ROOTS = 300
_FOLDERS_PER_PROBE = 48
CLASS_FOLDERS = "image_folder"
_CLASSES_TRIED = 16
_IMAGE = "{file}.{extension:jpg|jpeg|png}"
# Folders that pair up by file name are the fields of one dataset, not its classes.
_FIELD_WORDS = ("left", "right", "disp", "depth", "mask", "label", "annot", "image", "rgb", "seg")

Has = Callable[[str, str], bool]
"""Whether a file below a folder matches a pattern."""


@dataclass(frozen=True)
class Found:
    preset: Preset
    folder: str
    """Below the folder that was searched: empty, or ending in a slash."""
    fields: list[str]
    """Those that have files."""
    lacking: list[str]
    """The patterns of required fields that have none."""


def recognise(top: Location) -> tuple[list[Found], list[str]]:
    """The datasets, and the folders directly below `top` that hold none."""
    has = _finder_below(top)
    found: list[Found] = []
    pending, searched = deque([""]), list[str]()
    while pending and len(searched) < MOST_ROOTS:
        folder = pending.popleft()
        # Whole layouts come first, since a part of one could be taken for a dataset of its own.
        at_top = {one.preset.name for one in found if not one.folder}
        here = [one for one in _datasets(top, folder, has, whole=True) if one.preset.name not in at_top]
        found += here
        # A dataset unpacked straight into `top` can have others beside it.
        if here and folder:
            continue
        searched.append(folder)
        if folder.count("/") < MAX_DEPTH:
            pending += [f"{folder}{name}/" for name in _subfolders(top, folder)]

    def is_free(folder: str) -> bool:
        return not any(one.folder.startswith(folder) or folder.startswith(one.folder) for one in found)

    for folder in filter(is_free, searched):
        found += _datasets(top, folder, has, whole=False)
    for folder in filter(is_free, (folder for folder in searched if folder.count("/") <= 1)):
        if _holds_classes(top, folder, has):
            found.append(Found(catalogue()[CLASS_FOLDERS], folder, ["image", "label"], []))
    others = [name for name in _subfolders(top, "") if is_free(f"{name}/")]
    return sorted(found, key=lambda one: (one.folder, one.preset.name)), others


def doubt_of_classes(root: Location, pattern: Pattern) -> str | None:
    """Why a pattern of CLASS_FOLDERS may lose images below this root, or take the wrong folders for classes."""
    has, names = _finder_below(root), _subfolders(root, "")
    if "split" in pattern.names:
        others = (name for name in names if not pattern.levels[0].match(name, {}))
        lost = next((name for name in others if has(f"{name}/", f"{{folder:**}}/{_IMAGE}")), None)
        return lost and f"the images in {lost!r} are left out, as it lies beside a folder that is named like a split"
    names = names[:_CLASSES_TRIED]
    if any(has(f"{name}/", _IMAGE) for name in names):
        return None
    above = next((name for name in names if len(_subfolders(root, f"{name}/")) > 1), None)
    return above and f"{above!r} is taken for a class, though it holds only folders, which may be the classes"


def _finder_below(top: Location) -> Has:
    return finder(lambda folder: top / folder.rstrip("/") if folder else top, most_folders=_FOLDERS_PER_PROBE)


def _subfolders(top: Location, folder: str) -> list[str]:
    return sorted(
        entry.name for entry in readable_entries(top, folder) if entry.is_folder and not is_litter(entry.name)
    )


def _datasets(top: Location, folder: str, has: Has, *, whole: bool) -> list[Found]:
    """Those whose top is this folder or, unless `whole`, lies above it."""
    here, own_name = functools.partial(has, folder), (top / folder).path.rstrip("/").rpartition("/")[2]
    found: dict[str, Found] = {}
    for preset in catalogue().values():
        layouts = preset.layouts if whole else preset.placements()
        if preset.name != CLASS_FOLDERS and any(_is_telling(layout, here) for layout in layouts):
            # What the config will choose for this root.
            layout = preset.fit(here, {})
            fields = [field for field in layout.files if here(layout.pattern(field))]
            lacking = [layout.pattern(field) for field in layout.required if field not in fields]
            # Inside, Middlebury and ETH3D are alike, and only the folder's name can tell them apart.
            key = layout.pattern(next(iter(layout.files)))
            if key not in found or any(own_name in one.under.split("/") for one in preset.layouts):
                found[key] = Found(preset, folder, fields, lacking)
    return list(found.values())


def _is_telling(layout: Layout, has: Callable[[str], bool]) -> bool:
    """Whether two of its fields have files. One could be chance."""

    def is_there(field: str) -> bool:
        first, _, rest = layout.pattern(field).partition("/")
        if not first.endswith(":**}"):
            return has(layout.pattern(field))
        # At any depth, it would fit every folder above the dataset as well.
        return any(has("{_above}/" * depth + rest) for depth in range(3))

    fields = iter(layout.files)
    return is_there(next(fields)) and any(map(is_there, fields))


def _holds_classes(top: Location, folder: str, has: Has) -> bool:
    def are_classes(parent: str) -> bool:
        names = _subfolders(top, parent)[:_CLASSES_TRIED]
        with_images = [name for name in names if has(f"{parent}{name}/", _IMAGE)]
        like_fields = [name for name in with_images if name.lower().startswith(_FIELD_WORDS)]
        return len(with_images) >= 2 and 2 * len(like_fields) < len(with_images)

    split = parse_pattern(catalogue()[CLASS_FOLDERS].layouts[0].pattern("image"), where="").levels[0]
    parents = [f"{folder}{name}/" for name in _subfolders(top, folder) if split.match(name, {})]
    return any(map(are_classes, [*parents, folder]))
