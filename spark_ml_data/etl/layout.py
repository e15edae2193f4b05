"""How rows are cut into files and blocks."""

from collections.abc import Iterable

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

MAX_BLOCK_BYTES = 8 << 20
MIN_BLOCK_BYTES = 64 << 10
_BLOCKS_WANTED = 256
_FILES_WANTED = 12
_MIN_FILE_BYTES = 16 << 20
_MAX_FILE_BYTES = 256 << 20


def block_bytes(table_bytes: int) -> int:
    """Smaller for a small table, which still needs many blocks to shard and shuffle well."""
    return min(max(table_bytes // _BLOCKS_WANTED, MIN_BLOCK_BYTES), MAX_BLOCK_BYTES)


def file_bytes(table_bytes: int) -> int:
    return min(max(table_bytes // _FILES_WANTED, _MIN_FILE_BYTES), _MAX_FILE_BYTES)


def parquet_options(block: int, blobs: Iterable[str]) -> dict[str, str]:
    """Write options for row groups of about `block` bytes. `blobs` are the columns of encoded cells."""
    options = {
        "parquet.block.size": str(block),
        # Spark checks a row group's size every 100 rows by default, which is 200 MB of frames.
        "parquet.page.size.row.check.min": "1",
        "maxRecordsPerFile": "0",
    }
    for name in blobs:
        options["compression"] = "none"
        options["parquet.page.size.row.check.max"] = "2"
        options[f"parquet.enable.dictionary#{name}"] = "false"
        # The writer would hold each row group's least and greatest cell in memory until the file closes.
        options[f"parquet.column.statistics.enabled#{name}"] = "false"
    return options


def place(frame: DataFrame, partition: Column, count: int) -> DataFrame:
    """Puts each row in exactly the partition that `partition` gives, from 0 to count - 1.

    `repartition` hashes its key, so two numbers could share a partition and two sources a file. Each number is
    therefore swapped for a key that hashes to it.
    """
    keys = F.split(F.lit(",".join(map(str, partition_keys(count)))), ",").cast("array<int>")
    return frame.repartition(count, keys[partition.cast("int")])


def partition_keys(count: int) -> list[int]:
    """For each partition of `count`, an int that Spark's hash partitioning sends there."""

    def rotated(words: np.ndarray, bits: int) -> np.ndarray:
        return (words << bits) | (words >> (32 - bits))

    tried = 16 * count
    while True:
        # Murmur3 of one 32-bit word with seed 42, which Spark cannot change without breaking bucketed tables.
        words = rotated(np.arange(tried, dtype=np.uint32) * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
        words = (rotated(words ^ np.uint32(42), 13) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
        words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B)
        words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
        reached, keys = np.unique((words ^ (words >> 16)).view(np.int32) % count, return_index=True)
        if len(reached) == count:
            return keys.tolist()
        tried *= 2
