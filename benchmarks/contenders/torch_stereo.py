"""torch's DataLoader over the source files."""

import itertools
import warnings
from collections.abc import Generator
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

from benchmarks.contenders import stereo_files as files
from benchmarks.contenders.timing import Batch, race


class Frames(Dataset):
    def __init__(self, folder: str, crop: list[int] | None) -> None:
        self.folder, self.crop, self.frames = folder, crop, files.listing(folder)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = files.read_frame(self.folder, self.frames[index], self.crop)
        return files.as_delivered(row, self.crop) | {"index": index}

    def even_order(self) -> list[int]:
        """One row of each source in turn."""
        rng = np.random.default_rng(0)
        groups = itertools.groupby(self.frames, lambda frame: frame["source"])
        return np.stack([rng.permutation([f["index"] for f in group]) for _, group in groups], axis=1).ravel().tolist()


def load(folder: str, crop: list[int] | None, repeats: int) -> dict[str, Any]:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    frames = Frames(folder, crop)

    def epoch(workers: int) -> Generator[Batch, None, None]:
        collate = None if crop else files.collate_frames
        yield from DataLoader(
            frames, files.BATCH_SIZE, sampler=frames.even_order(), num_workers=workers, collate_fn=collate
        )

    def describe(batch: Batch) -> Any:
        return files.describe(batch, [frames.frames[index]["id"] for index in batch["index"]], crop)

    settings = [{"workers": workers} for workers in (0, 2, 3, 4)]
    return race(epoch, settings, key="index", repeats=repeats, trial_batches=23, describe=describe)
