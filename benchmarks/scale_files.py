"""Five stereo sources of any length, in the layouts and formats of real ones, with frames of 8 x 16 pixels.

The files are hard links to a small pool, so millions of them take no inodes and little disk. Each pixel of a frame
holds its number modulo POOL, by which a reader can tell that it got the right files.
"""

import os
from pathlib import Path

import imagecodecs
import numpy as np
import yaml

SIZE = (8, 16)
POOL = 251
FRAMES_PER_SCENE = 500
MASK_CLASSES = 2
_IN_SCENES = {"left": "{scene}/left/{frame}.png", "right": "{scene}/right/{frame}.png"}
_PFM = {"disparity": {"path": "{scene}/disparity/{frame}.pfm"}}
_MASK = {"segmentation": {"path": "{scene}/mask/{frame}.png", "classes": {255: 0, 128: 1}}}
SOURCES = {
    # As KITTI, with all frames in one folder.
    "flat": {
        "left": "image_2/{frame}.png",
        "right": "image_3/{frame}.png",
        "disparity": {"path": "disp/{frame}.png", "divide_by": 256, "invalid": 65535},
    },
    "flying": _IN_SCENES | _PFM,
    "driving": _IN_SCENES | _PFM,
    "indoor": _IN_SCENES | _PFM | _MASK,
    "outdoor": _IN_SCENES | _PFM | _MASK,
}
_KINDS = {"left": "image", "right": "image", "disparity": "disparity", "segmentation": "mask"}


def _content(field: str, suffix: str, value: int) -> bytes:
    if suffix == ".pfm":
        return b"Pf\n%d %d\n-1.0\n" % SIZE[::-1] + np.full(SIZE, value, "<f4").tobytes()
    pixels = {
        "disparity": np.full(SIZE, value * 256, np.uint16),
        "segmentation": np.full(SIZE, (255, 128)[value % MASK_CLASSES], np.uint8),
    }.get(field, np.full((*SIZE, 3), (value, 0, 255 * (field == "left")), np.uint8))
    return bytes(imagecodecs.png_encode(pixels))


def write_sources(folder: Path, frames: int) -> None:
    """`frames` to a source, and their config as sources.yaml."""
    (folder / "pool").mkdir(parents=True)
    for source, files in SOURCES.items():
        for field, file in files.items():
            pattern = file if isinstance(file, str) else file["path"]
            below, name = os.path.split(pattern)
            suffix = Path(name).suffix
            pool = [f"{folder}/pool/{source}-{field}-{value}{suffix}" for value in range(POOL)]
            for value, path in enumerate(pool):
                Path(path).write_bytes(_content(field, suffix, value))
            for first in range(0, frames, FRAMES_PER_SCENE):
                place = folder / source / below.format(scene=f"scene-{first // FRAMES_PER_SCENE:04d}")
                place.mkdir(parents=True, exist_ok=True)
                handle = os.open(place, os.O_RDONLY)
                for frame in range(first, min(first + FRAMES_PER_SCENE, frames)):
                    os.link(pool[frame % POOL], f"{frame:07d}{suffix}", dst_dir_fd=handle)
                os.close(handle)
    config = {
        "fields": {field: {"kind": kind} for field, kind in _KINDS.items()},
        "sources": {source: {"root": source, "files": files} for source, files in SOURCES.items()},
    }
    (folder / "sources.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
