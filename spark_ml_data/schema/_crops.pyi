import numpy as np

def bind(xxh3: int, new_zstd_context: int, free_zstd_context: int, unzstd: int, unlz4: int, /) -> None:
    """Takes the addresses of these C functions."""

def size(cell: memoryview, /) -> tuple[int, int] | None:
    """The height and width that the header claims, unchecked. None if `start` does not read such cells."""

def start(jobs: list[tuple[memoryview | None, np.ndarray, int, int, tuple[int, int]]], threads: int, /) -> Decoding:
    """For each (cell, out, top, left, (type, null)), fills `out` from there, and with `null` where the cell ends.

    `type` is as in the header, and `null` has a value's bits. With 0 threads, `wait` does the work.
    """

class Decoding:
    def wait(self) -> tuple[list[bool], float]:
        """Whether each job was done, and the seconds that they took together."""

    def cancel(self) -> None:
        """Leaves undone the jobs that have not begun."""
