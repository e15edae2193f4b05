"""open_files against torch's DataLoader, over the same folders."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.harness import at_least, cached, call, require_same, show, warm

CLASSES = 20


def photo(rng: np.random.Generator, height: int, width: int) -> Image.Image:
    """Noise at three scales, which JPEG shrinks about as much as it does a photograph."""
    pixels = np.full((height, width, 3), 128, np.float32)
    for scale, strength in ((32, 90), (6, 40), (2, 24)):
        noise = Image.fromarray(rng.integers(0, 256, (height // scale + 1, width // scale + 1, 3), np.uint8))
        pixels += (
            np.asarray(noise.resize((width, height), Image.Resampling.BILINEAR), np.float32) / 128 - 1
        ) * strength
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _jpegs(name: str, count: int, sizes: list[tuple[int, int]]) -> Path:
    def write(folder: Path) -> None:
        rng = np.random.default_rng(0)
        photos = [photo(rng, *sizes[n % len(sizes)]) for n in range(64)]
        for n in range(count):
            (place := folder / f"class{n % CLASSES:02}").mkdir(parents=True, exist_ok=True)
            photos[n % len(photos)].save(place / f"{n}.jpg", quality=90)

    return cached(f"files-{name}", write)


def _arrays(name: str, count: int, shape: tuple[int, ...], dtype: str) -> Path:
    def write(folder: Path) -> None:
        values = (np.random.default_rng(0).random((64, *shape)) * 255).astype(dtype)
        for n in range(count):
            (place := folder / f"class{n % CLASSES:02}").mkdir(parents=True, exist_ok=True)
            np.save(place / f"{n}.npy", values[n % len(values)])

    return cached(f"files-{name}", write)


def _compare(title: str, workloads: dict[str, dict[str, Any]], repeats: int) -> None:
    rows = []
    for name, workload in workloads.items():
        warm(workload["folder"])
        ours, theirs = (call(f"folders.{who}", **workload, repeats=repeats) for who in ("ours", "torch_loader"))
        require_same("torch's DataLoader", (theirs["rows"], theirs["batch"]), (ours["rows"], ours["batch"]))
        setting = ", ".join(f"{key}={value}" for key, value in theirs["setting"].items())
        rates = [f"{result['rate']:,.0f}" for result in (ours, theirs)]
        listing = f"{ours['listing']:.2f} and {theirs['listing']:.2f}"
        rows.append([name, *rates, setting, *at_least(ours["rate"] / theirs["rate"], 1), listing])
    header = ["files", "open_files, rows/s", "DataLoader", "its best setting", "ratio", "target", "s to list, once"]
    show(title, header, rows)


def jpeg(repeats: int) -> None:
    """open_files on a folder of JPEGs for each class, against torch's DataLoader."""
    photos = _jpegs("photos", 2048, [(375, 500), (500, 375), (333, 500), (480, 640)])
    workloads = {
        "2,048 of about 375 x 500, cropped to 224": {"folder": photos, "crop": 224},
        "the same, resized to 224": {"folder": photos, "resize": 224},
        "16,384 of 64 x 64": {"folder": _jpegs("thumbnails", 16384, [(64, 64)])},
    }
    _compare("JPEG folders, shuffled, in batches of 64", workloads, repeats)


def npy(repeats: int) -> None:
    """open_files on folders of .npy files, against torch's DataLoader."""
    workloads = {
        "16,384 of 768 float32": {"folder": _arrays("vectors", 16384, (768,), "float32")},
        "4,096 of 224 x 224 x 3 uint8": {"folder": _arrays("pixels", 4096, (224, 224, 3), "uint8")},
        "2,048 of 128 x 1024 float32": {"folder": _arrays("spectra", 2048, (128, 1024), "float32")},
    }
    _compare(".npy folders, shuffled, in batches of 64", workloads, repeats)
