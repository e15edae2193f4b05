"""Readers of one .rec file. Each hands over a copy of every record, and opens the file anew for each epoch."""

from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import xxhash

import spark_ml_data as smd
from benchmarks.contenders.timing import Batch, Epoch, race

BATCH_SIZE = 128
_HEADER_BYTES = 24


def dali_reader(rec: str, repeats: int) -> dict[str, Any]:
    from nvidia.dali import fn

    def epoch(*, num_threads: int, **reader: Any) -> Generator[Batch, None, None]:
        index = str(Path(rec).with_suffix(".idx"))
        pipeline = _pipeline(
            lambda: fn.readers.mxnet(path=rec, index_path=index, random_shuffle=True, name="reader", **reader),
            num_threads,
        )
        for _ in range(pipeline.epoch_size("reader") // BATCH_SIZE):
            yield {"image": pipeline.run()[0]}

    readers = [{}, {"dont_use_mmap": True}, {"read_ahead": True}, {"prefetch_queue_depth": 3}]
    return _race(epoch, [{"num_threads": threads, **reader} for threads in (1, 2) for reader in readers], repeats)


def our_records(rec: str, repeats: int) -> dict[str, Any]:
    def epoch() -> Generator[Batch, None, None]:
        with smd.open_recordio(rec).dataloader(BATCH_SIZE) as loader:
            for batch in loader:
                yield {"image": batch["record"]}

    return _race(epoch, [{}], repeats)


def our_source(rec: str, repeats: int) -> dict[str, Any]:
    from nvidia.dali import fn

    def epoch() -> Generator[Batch, None, None]:
        with smd.open_recordio(rec, payload="image").dataloader(BATCH_SIZE) as loader:
            source = loader.as_dali_source(["image", "label"])
            pipeline = _pipeline(lambda: fn.external_source(source, num_outputs=2), 2)
            for _ in range(len(loader)):
                yield {"image": pipeline.run()[0]}

    return _race(epoch, [{}], repeats)


def _pipeline(outputs: Callable[[], Any], threads: int) -> Any:
    from nvidia.dali import Pipeline

    with Pipeline(BATCH_SIZE, threads, device_id=None) as pipeline:
        pipeline.set_outputs(*outputs())
    pipeline.build()
    return pipeline


def _race(epoch: Epoch, settings: list[dict[str, Any]], repeats: int) -> dict[str, Any]:
    def files(images: Any) -> list[Any]:
        if isinstance(images, list):
            return [record[_HEADER_BYTES:] for record in images]
        return [images.at(row) for row in range(len(images))]

    result = race(epoch, settings, key="image", repeats=repeats, describe=lambda _: None)
    # The orders differ, and a shuffle buffer lets DALI's epochs overlap, so the sets of images are compared.
    digests = {xxhash.xxh3_64_intdigest(file) for batch in epoch(**result["setting"]) for file in files(batch["image"])}
    return result | {"batch": sorted(digests)}
