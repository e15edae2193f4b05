"""What earlier releases stored, and the check that it still reads as it should."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from tests.release import contents


@dataclass(frozen=True)
class Released:
    """A copy of what one release stored."""

    folder: Path

    def path(self, dataset):
        return next((self.folder / "caches").iterdir()) if dataset == "cache" else self.folder / dataset

    def json(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())


def assert_frames(rows, folder, sources=contents.STORED, names=contents.FIELDS):
    """`folder` has the sources' files. A JPEG is held to what Pillow makes of its file."""
    frames = {
        f"{source}/left/{n}_{contents.LABELS[n % 3]}.png": (source, n)
        for source in sources
        for n in range(contents.FRAMES[source])
    }
    assert sorted(row["id"] for row in rows) == sorted(frames)
    for row in rows:
        source, n = frames[row["id"]]
        expected = contents.frame(source, n)
        for name in names:
            if name not in expected:
                assert not row[f"{name}_present"]
            elif name == "photo":
                with Image.open(next((folder / source / name).glob(f"{n}_*"))) as photo:
                    np.testing.assert_allclose(np.moveaxis(row[name], 0, -1), np.asarray(photo, int), atol=1)
            else:
                is_array = isinstance(expected[name], np.ndarray)
                np.testing.assert_array_equal(row[name], expected[name], f"{row['id']}: {name}", strict=is_array)
        if "objects" in expected and "objects" in names:
            assert list(row["objects.label"]) == [n % 3]


def assert_cached_rows(converter):
    rows = sorted(contents.rows_of(converter)[0], key=lambda row: row["id"])
    assert len(rows) == contents.CACHED_ROWS
    for n, row in enumerate(rows):
        expected = contents.cached_row(n)
        np.testing.assert_equal({key: row[key] for key in expected}, expected)
