import numpy as np

def bind(xxh3: int, new_zstd_context: int, free_zstd_context: int, unzstd: int, unlz4: int, /) -> None:
    """Takes the addresses of these C functions."""

def size(cell: memoryview, /) -> tuple[int, int] | None:
    """The height and width that the header claims, unchecked. None if `fill` does not read such cells."""

def fill(jobs: list[tuple[memoryview | None, np.ndarray, int, int, tuple[int, int]]], /) -> list[bool]:
    """For each (cell, out, top, left, (type, null)), fills `out` from there, and with `null` where the cell ends.

    `type` is as in the header, and `null` has a value's bits. Returns whether each was done.
    """
