"""The one interface behind which all rows live."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Blocks:
    """A store's blocks in stored order, one array element each. No block is empty, and each is of one source."""

    rows: NDArray[np.int64]
    nbytes: NDArray[np.int64]
    """Of all columns once read, with cells still encoded."""
    source: NDArray[np.int64]
    """An index into `Store.sources`."""

    def __len__(self) -> int:
        return len(self.rows)


class Store(ABC):
    """A list of blocks in a stable order. It is picklable, holds no rows, and may be read from many threads."""

    url: str
    schema: pa.Schema
    """A column is not nullable only where metadata proves that it has no null. Kinds are in `field_of(column)`."""
    sources: tuple[str, ...]
    blocks: Blocks
    fingerprint: str
    """Changes when the rows or their order do."""

    @abstractmethod
    def read(self, block: int, start: int, stop: int, columns: Sequence[str]) -> pa.Table:
        """Rows [start, stop) of a block, with these columns in this order and in the types of `schema`.

        Passing I/O errors are retried here. An error that is raised names the file.
        """

    @abstractmethod
    def describe(self, block: int) -> str:
        """Where a block is, for an error message."""
