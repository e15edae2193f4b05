"""A folder of files for each class, through open_files and through torch's DataLoader. Each lists it once."""

import random
import time
import warnings
from collections.abc import Generator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from benchmarks.contenders.timing import Batch, layout, race
from spark_ml_data import open_files

BATCH_SIZE = 64


def _describe(batch: Batch) -> Any:
    return layout(batch, ["value", "label"])


def ours(folder: str, repeats: int, crop: int | None = None, resize: int | None = None) -> dict[str, Any]:
    suffix = next(Path(folder).glob("*/*")).suffix
    began = time.perf_counter()
    converter = open_files(
        {
            "fields": {"value": "array" if suffix == ".npy" else "image", "label": "class"},
            "sources": {"all": {"root": folder, "files": {"value": "{label}/{name}" + suffix}}},
        }
    )
    listing = time.perf_counter() - began
    options = {"crop": crop and (crop, crop), "resize": resize and (resize, resize), "columns": ["value", "label"]}

    def epoch() -> Generator[Batch, None, None]:
        with converter.dataloader(BATCH_SIZE, **options) as loader:
            yield from loader

    return race(epoch, [{}], key="label", repeats=repeats, describe=_describe) | {"listing": listing}


class Files(Dataset):
    def __init__(self, folder: str, crop: int | None, resize: int | None) -> None:
        classes = sorted(Path(folder).iterdir())
        self.files = [(str(path), label) for label, place in enumerate(classes) for path in sorted(place.iterdir())]
        self.crop, self.resize, self.decoder = crop, resize, "numpy"

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path, label = self.files[index]
        if self.decoder == "numpy":
            return {"value": torch.from_numpy(np.load(path)), "label": label}
        if self.decoder == "pillow":
            image = Image.open(path)
            if self.resize:
                image = image.resize((self.resize,) * 2, Image.Resampling.BILINEAR)
            pixels = torch.from_numpy(np.asarray(image)).permute(2, 0, 1)
        else:
            pixels = torch.from_numpy(cv2.imread(path, cv2.IMREAD_COLOR_RGB)).permute(2, 0, 1)
            if self.resize:
                # What torchvision's Resize runs. cv2.resize does not smooth when it shrinks, so it gives other pixels.
                size = (self.resize,) * 2
                pixels = torch.nn.functional.interpolate(pixels[None], size, mode="bilinear", antialias=True)[0]
        if self.crop:
            top, left = (random.randint(0, side - self.crop) for side in pixels.shape[1:])
            pixels = pixels[:, top : top + self.crop, left : left + self.crop]
        return {"value": pixels.contiguous(), "label": label}


def torch_loader(folder: str, repeats: int, crop: int | None = None, resize: int | None = None) -> dict[str, Any]:
    warnings.filterwarnings("ignore", "This DataLoader will create|The given NumPy array is not writable")
    cv2.setNumThreads(0)
    began = time.perf_counter()
    files = Files(folder, crop, resize)
    listing = time.perf_counter() - began
    loaders: dict[tuple[int, str], DataLoader] = {}

    def epoch(workers: int, decoder: str) -> Generator[Batch, None, None]:
        if (workers, decoder) not in loaders:
            loaders.clear()
            files.decoder = decoder
            loader = DataLoader(files, BATCH_SIZE, shuffle=True, num_workers=workers, persistent_workers=workers > 0)
            loaders[workers, decoder] = loader
        yield from loaders[workers, decoder]

    decoders = ["numpy"] if files.files[0][0].endswith(".npy") else ["opencv", "pillow"]
    settings = [{"workers": workers, "decoder": decoder} for workers in (0, 2, 4) for decoder in decoders]
    # Whole epochs, after a start that launches the workers: a short trial would count that against having more of them.
    trials = [race(epoch, [setting], key="label", repeats=1, describe=_describe) for setting in settings]
    best = max(trials, key=lambda trial: trial["rate"])["setting"]
    return race(epoch, [best], key="label", repeats=repeats, describe=_describe) | {"listing": listing}
