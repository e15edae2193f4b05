"""Finds the values of a plain, uncompressed Parquet column of bytes where they lie.

Arrow's reader copies each value twice, which for image cells costs as much as decoding a crop of them.
"""

import itertools
from array import array

import numpy as np
import pyarrow as pa

# Field numbers and values of parquet.thrift.
_TYPE, _STORED_SIZE, _DATA_HEADER = 1, 3, 5
_ROWS, _ENCODING, _LEVELS_ENCODING = 1, 2, 3
_DATA_PAGE, _PLAIN, _RLE = 0, 0, 3
# Types of Thrift's compact protocol.
_TRUE, _FALSE, _INT32, _INT64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12
_DEEPEST = 3
_LENT = pa.dictionary(pa.int32(), pa.binary())


def values_in(chunk: pa.Buffer, rows: int, *, optional: bool) -> pa.DictionaryArray | None:
    """The values as a dictionary over `chunk` itself. None if it is not as expected: Arrow then reads or refuses it."""
    try:
        bounds, present = _Walk(chunk).pages(rows, optional)
    except (ValueError, LookupError, TypeError):
        return None
    # Every other entry is what lies between two values.
    entries = pa.Array.from_buffers(pa.binary(), len(bounds), [None, pa.py_buffer(array("i", [0, *bounds])), chunk])
    indices = array("i", [2 * count - 1 for count in itertools.accumulate(present)])
    validity = None if all(present) else pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.DictionaryArray.from_buffers(_LENT, rows, [validity, pa.py_buffer(indices)], entries)


class _Walk:
    def __init__(self, chunk: pa.Buffer) -> None:
        self._data, self._at = memoryview(chunk).cast("B"), 0

    def pages(self, rows: int, optional: bool) -> tuple[list[int], list[int]]:
        """The start and stop of each value, and whether each row has one."""
        bounds: list[int] = []
        present: list[int] = []
        while len(present) < rows:
            header = self._struct(1)
            details, stop = header[_DATA_HEADER], self._at + header[_STORED_SIZE]
            count = details[_ROWS]
            _require(header[_TYPE] == _DATA_PAGE and details[_ENCODING] == _PLAIN and 0 < count <= rows - len(present))
            _require(not optional or details[_LEVELS_ENCODING] == _RLE)
            flags = self._levels(count) if optional else [1] * count
            for _ in range(sum(flags)):
                length = self._word()
                bounds += self._at, self._at + length
                self._at += length
            _require(self._at == stop)
            present += flags
        _require(self._at == len(self._data))
        return bounds, present

    def _levels(self, count: int) -> list[int]:
        """Runs of one repeated bit, or of groups of eight."""
        length = self._word()
        stop = self._at + length
        flags: list[int] = []
        while len(flags) < count:
            size, is_packed = divmod(self._varint(), 2)
            _require(0 < size <= count)
            if is_packed:
                flags += [byte >> bit & 1 for byte in self._take(size) for bit in range(8)]
            else:
                flags += [self._byte()] * size
        _require(self._at == stop and max(flags) <= 1)
        return flags[:count]

    def _struct(self, depth: int) -> dict:
        """Its numbers and structs, by field."""
        fields: dict[int, int | dict] = {}
        number = 0
        while tag := self._byte():
            step, type = divmod(tag, 16)
            number += step
            _require(step > 0 and depth <= _DEEPEST)
            if type in (_INT32, _INT64):
                zigzag = self._varint()
                fields[number] = (zigzag >> 1) ^ -(zigzag & 1)
            elif type == _STRUCT:
                fields[number] = self._struct(depth + 1)
            elif type == _BINARY:
                self._take(self._varint())
            else:
                _require(type in (_TRUE, _FALSE))
        return fields

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]

    def _word(self) -> int:
        return int.from_bytes(self._take(4), "little")

    def _take(self, nbytes: int) -> memoryview:
        self._at += nbytes
        _require(self._at <= len(self._data))
        return self._data[self._at - nbytes : self._at]


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError
