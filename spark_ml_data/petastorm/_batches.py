"""A reader's items, shuffled through a queue and cut into batches, a column at a time."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from spark_ml_data.petastorm._values import objects

Chunk = dict[str, np.ndarray]
"""Some rows, by column."""

ROWS = "rows"
"""The one column of a row reader's chunks, which holds its items as they are."""


def start_over(reader: Any) -> None:
    """For a second loop over a reader, whether or not the first was broken off."""
    restart = getattr(reader, "_restart", None) or getattr(reader, "reset", None)
    if restart:
        restart()
    elif reader.last_row_consumed:
        raise RuntimeError(f"this {type(reader).__name__} has ended, and cannot start over. Make a new one.")


def batches(reader: Any, batch_size: int, capacity: int = 0) -> Iterator[Chunk]:
    found = chunks(reader, batch_size)
    if capacity:
        rng = reader._rng(1) if hasattr(reader, "_rng") else np.random.default_rng(np.random.randint(2**31))
        found = _shuffled(found, capacity, rng)
    return cut(found, _sizes(reader, batch_size))


def chunks(reader: Any, rows: int) -> Iterator[Chunk]:
    """A batch reader's items, or this many of a row reader's at a time."""
    if reader.batched_output:
        return (item._asdict() for item in reader)
    return ({ROWS: objects(group)} for group in iter(lambda: list(itertools.islice(reader, rows)), []))


def _sizes(reader: Any, batch_size: int) -> Iterator[int]:
    """Where a larger shard has one more batch, this one makes its last rows last as long, so no rank waits."""
    if hasattr(reader, "_shard_rows") and reader.num_epochs:
        left, most = (rows * reader.num_epochs for rows in reader._shard_rows)
        for later in reversed(range(1, -(-most // batch_size))):
            size = max(1, min(batch_size, left - later))
            left -= size
            yield size
    yield from itertools.repeat(batch_size)


def length(chunk: Chunk) -> int:
    return len(next(iter(chunk.values())))


def joined(chunks: list[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    return {name: _joined([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    if len({array.shape[1:] for array in arrays}) > 1:
        return objects([row for array in arrays for row in array])
    return np.concatenate(arrays)


def _shuffled(chunks: Iterable[Chunk], capacity: int, rng: np.random.Generator) -> Iterator[Chunk]:
    """Each time the queue is full, a random half of it leaves."""
    held: list[Chunk] = []
    count = 0
    for chunk in itertools.chain(chunks, [None]):
        if chunk is not None:
            held.append(chunk)
            count += length(chunk)
        if count and (chunk is None or count >= capacity):
            whole, order = joined(held), rng.permutation(count)
            count = 0 if chunk is None else capacity // 2
            held = [{name: column[order[:count]] for name, column in whole.items()}]
            leaving = {name: column[order[count:]] for name, column in whole.items()}
            del whole
            yield leaving


def cut(chunks: Iterable[Chunk], sizes: Iterator[int]) -> Iterator[Chunk]:
    parts: list[Chunk] = []
    wanted = next(sizes)
    for chunk in chunks:
        start, rows = 0, length(chunk)
        while start < rows:
            stop = min(rows, start + wanted)
            span = slice(start, stop)
            parts.append({name: column[span] for name, column in chunk.items()})
            wanted -= stop - start
            start = stop
            if not wanted:
                yield joined(parts)
                parts, wanted = [], next(sizes)
    if parts:
        yield joined(parts)
