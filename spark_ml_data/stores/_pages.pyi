from typing import Any

def read_columns(
    path: bytes, size: int, modified: int, rows: int, chunks: list[tuple[int, int, bool, bool]], /
) -> list[list[Any] | None] | None:
    """The values of each column chunk (offset, bytes, is optional, is text), as str or as views of the mapped file.

    None stands for a chunk, or for all, where Arrow must read. That is so too if the file's size has changed, or its
    time in nanoseconds, unless that is given as -1.
    """

def read_footer(path: bytes, size: int, modified: int, /) -> tuple[bytes, bytes, int, bytes] | None:
    """The stored bytes of the schema and of the key-value metadata, then the width and the bytes of a table of int64.

    That has a line for each row group: its rows, and each leaf's offset and size. The size is -1 if it is compressed.
    None means what it does for `read_columns`.
    """
