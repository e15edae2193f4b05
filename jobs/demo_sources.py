"""Writes five small stereo sources and their config, for the demo: python jobs/demo_sources.py FOLDER

A scene is a textured wall with textured shapes before it. The right view shifts each layer by its disparity, and a
shape's class sets its colour, so both labels can be learned. The sources differ in size, layout and file formats.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

CONFIG = """\
fields:
  left: {kind: image}
  right: {kind: image}
  disparity: {kind: disparity}
  segmentation: {kind: mask}

sources:
  street:  # 16-bit PNG disparity with gaps, as from a laser scanner
    root: street
    tags: {domain: outdoor}
    files:
      left: "image_2/{frame}.png"
      right: "image_3/{frame}.png"
      disparity: {path: "disp/{frame}.png", divide_by: 256, invalid: 0}

  flying:  # RGBA images and PFM disparity
    root: flying
    tags: {domain: outdoor}
    files:
      left: "frames/{scene}/left/{frame}.png"
      right: "frames/{scene}/right/{frame}.png"
      disparity: "disparity/{scene}/{frame}.pfm"

  drone:  # JPEG images, and depth in place of disparity
    root: drone
    tags: {domain: outdoor}
    files:
      left: "{frame}_left.jpg"
      right: "{frame}_right.jpg"
      disparity: {path: "{frame}_depth.npy", from_depth: 80}

  studio:  # a folder per scene, and palette masks that some scenes lack
    root: studio
    tags: {domain: indoor}
    files:
      left: "{scene}/im0.png"
      right: "{scene}/im1.png"
      disparity: "{scene}/disp0.pfm"
      segmentation: {path: "{scene}/labels.png", optional: true}

  warehouse:  # grey images, and masks with ids of their own
    root: warehouse
    tags: {domain: indoor}
    files:
      left: "cam0/{frame}.png"
      right: "cam1/{frame}.png"
      disparity: "truth/{frame}.npy"
      segmentation: {path: "truth/{frame}_ids.png", classes: {10: 0, 20: 1, 30: 2}}
"""

# (frames, height, width)
SOURCES = {
    "street": (120, 56, 184),
    "flying": (200, 72, 128),
    "drone": (80, 96, 96),
    "studio": (50, 80, 112),
    "warehouse": (40, 61, 107),
}
# By class. They differ in brightness too, for the grey source.
COLOURS = np.array([[50, 60, 90], [200, 110, 70], [170, 220, 190]])
MAX_DISPARITY = 24


@dataclass(frozen=True)
class Scene:
    left: np.ndarray
    right: np.ndarray
    disparity: np.ndarray
    mask: np.ndarray


def render(rng: np.random.Generator, height: int, width: int) -> Scene:
    images = np.zeros((2, height, width, 3), np.uint8)
    disparity, mask = np.zeros((height, width), np.float32), np.zeros((height, width), np.uint8)
    y, x = np.ogrid[:height, : width + MAX_DISPARITY]
    shifts = [rng.integers(1, 9), *np.sort(rng.integers(9, MAX_DISPARITY, 3))]
    for layer, shift in enumerate(shifts):  # far to near
        label = rng.integers(1, len(COLOURS)) if layer else 0
        coarse = Image.fromarray(rng.integers(0, 256, (height // 5, x.size // 5), dtype=np.uint8))
        grain = np.asarray(coarse.resize((x.size, height), Image.Resampling.BICUBIC)) / 3 - 42
        texture = (COLOURS[label] + grain[..., None]).clip(0, 255)
        row, column, radius = rng.uniform(0, height), rng.uniform(0, width), rng.uniform(0.2, 0.4) * height
        covered = (np.hypot(y - row, x - column) < radius) | (layer == 0)
        for image, start in zip(images, (0, shift), strict=True):
            seen = covered[:, start : start + width]
            image[seen] = texture[:, start : start + width][seen]
        disparity[covered[:, :width]], mask[covered[:, :width]] = shift, label
    return Scene(images[0], images[1], disparity, mask)


def files_of(source: str, n: int, scene: Scene) -> dict[str, Image.Image | np.ndarray]:
    left, right = Image.fromarray(scene.left), Image.fromarray(scene.right)
    files: dict[str, Image.Image | np.ndarray]
    if source == "street":
        scanned = (scene.disparity * 256).astype(np.uint16)
        scanned[::3] = 0
        files = {
            f"image_2/{n:06}.png": left,
            f"image_3/{n:06}.png": right,
            f"disp/{n:06}.png": Image.fromarray(scanned),
        }
    elif source == "flying":
        files = {
            f"frames/{n // 10:03}/left/{n % 10}.png": left.convert("RGBA"),
            f"frames/{n // 10:03}/right/{n % 10}.png": right.convert("RGBA"),
            f"disparity/{n // 10:03}/{n % 10}.pfm": Image.fromarray(scene.disparity),
        }
    elif source == "drone":
        files = {f"{n}_left.jpg": left, f"{n}_right.jpg": right, f"{n}_depth.npy": 80 / scene.disparity}
    elif source == "studio":
        files = {f"s{n}/im0.png": left, f"s{n}/im1.png": right, f"s{n}/disp0.pfm": Image.fromarray(scene.disparity)}
        if n % 10:
            files[f"s{n}/labels.png"] = labels = Image.fromarray(scene.mask)
            labels.putpalette(COLOURS.ravel().tolist())
    else:
        files = {
            f"cam0/{n}.png": left.convert("L"),
            f"cam1/{n}.png": right.convert("L"),
            f"truth/{n}.npy": scene.disparity,
            f"truth/{n}_ids.png": Image.fromarray(scene.mask * 10 + 10),
        }
    return files


def generate(folder: Path, *, scale: float = 1) -> Path:
    """Writes the sources, `scale` times their usual number of frames, and returns the config's path."""
    for index, (source, (frames, height, width)) in enumerate(SOURCES.items()):
        for n in range(round(frames * scale)):
            scene = render(np.random.default_rng([index, n]), height, width)
            for name, content in files_of(source, n, scene).items():
                path = folder / source / name
                path.parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, np.ndarray):
                    np.save(path, content)
                else:
                    content.save(path, quality=95)
    config = folder / "sources.yaml"
    config.write_text(CONFIG, encoding="utf-8")
    return config


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    print(f"Wrote {generate(parser.parse_args().folder)}")
