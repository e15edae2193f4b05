"""Samples in one memory-mapped file. torch's DataLoader reads it, and each other peer's data is copied from it."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.contenders.tasks import Sample

SHARDS = 24
"""Files to a dataset, so that 2, 3 or 4 workers get equally many."""


def write(samples: Iterable[Sample], folder: Path) -> None:
    folder.mkdir()
    index = []
    with open(folder / "data", "wb") as file:
        for sample in samples:
            index.append({k: v if isinstance(v, int) else (file.tell(), file.write(v)) for k, v in sample.items()})
    (folder / "index.json").write_text(json.dumps(index))


class Pack:
    def __init__(self, folder: str | Path) -> None:
        self._index = json.loads(Path(folder, "index.json").read_text())
        self._data = memoryview(np.memmap(Path(folder, "data"), mode="r"))

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, number: int) -> Sample:
        entries = self._index[number].items()
        return {k: v if isinstance(v, int) else self._data[v[0] : v[0] + v[1]] for k, v in entries}

    def shards(self) -> Iterator[list[Sample]]:
        for numbers in np.array_split(np.arange(len(self)), SHARDS):
            yield [{k: v if isinstance(v, int) else bytes(v) for k, v in self[n].items()} for n in numbers]

    def samples(self, row_bytes: int | None = None) -> Iterator[Sample]:
        """With `row_bytes`, blocks of rows come as a sample for each row."""
        for sample in (sample for shard in self.shards() for sample in shard):
            if row_bytes is None:
                yield sample
            else:
                count = len(sample["rows"]) // row_bytes
                parts = np.split(np.frombuffer(sample["rows"], np.uint8), [8 * count])
                yield from ({"rows": row.tobytes()} for row in np.hstack([part.reshape(count, -1) for part in parts]))
