"""Decompresses chosen blocks of a Blosc2 chunk, through the C library that the `blosc2` package installs.

The package's Python layer takes a third of a second to import, holds the GIL for tens of microseconds for each array
that it opens, and cannot keep a context between arrays. The C API has none of these costs.
"""

import ctypes
import functools
import importlib.util
import os
import threading
import weakref
from pathlib import Path

import numpy as np
import pyarrow as pa

_KEPT_SCRATCH_BYTES = 32 << 20
_local = threading.local()


class _Parameters(ctypes.Structure):
    # blosc2_dparams. Zero is the default of every member after the first, and releases append members.
    _fields_ = (("nthreads", ctypes.c_int16), ("others", ctypes.c_void_p * 15))


def library_path() -> str:
    spec = importlib.util.find_spec("blosc2")
    for folder in (spec and spec.submodule_search_locations) or ():
        for path in sorted(Path(folder).glob("*/libblosc2.*")):
            if path.suffix in (".so", ".dylib", ".dll"):
                return str(path)
    # Conda and Linux distributions build the package against a library of their own.
    from ctypes.util import find_library

    found = find_library("blosc2")
    if found is None:
        raise ImportError("tiles need the Blosc2 C library, which was not found. Run: pip install blosc2")
    return found


@functools.cache
def _libraries() -> tuple[ctypes.CDLL, ctypes.PyDLL]:
    """The library twice: calls through the first release the GIL, which would only slow the second's short ones."""
    path = library_path()
    long, short = ctypes.CDLL(path), ctypes.PyDLL(path)
    pointer, integer = ctypes.c_void_p, ctypes.c_int32
    short.blosc2_init()
    short.blosc2_create_dctx.argtypes, short.blosc2_create_dctx.restype = (_Parameters,), pointer
    short.blosc2_free_ctx.argtypes = (pointer,)
    short.blosc2_set_maskout.argtypes = (pointer, ctypes.c_char_p, integer)
    long.blosc2_decompress_ctx.argtypes = (pointer, pointer, integer, pointer, integer)
    return long, short


class _Context:
    """One thread's decompressor, and the buffer that it fills."""

    def __init__(self) -> None:
        long, short = _libraries()
        # This variable overrides the parameter, and would start a pool under each of the loader's threads.
        threads = os.environ.get("BLOSC_NTHREADS")
        if threads:
            os.putenv("BLOSC_NTHREADS", "1")
        self.handle = short.blosc2_create_dctx(_Parameters(nthreads=1))
        if threads:
            os.putenv("BLOSC_NTHREADS", threads)
        if not self.handle:
            raise MemoryError("Blosc2 could not make a decompression context")
        # A daemon thread may still be decoding when the interpreter exits.
        weakref.finalize(self, short.blosc2_free_ctx, self.handle).atexit = False  # type: ignore[misc]
        self.skip, self.decompress = short.blosc2_set_maskout, long.blosc2_decompress_ctx
        self.scratch, self.address = np.empty(0, np.uint8), 0


def decompress_blocks(chunk: memoryview, nbytes: int, skipped: bytes) -> np.ndarray:
    """The chunk's `nbytes` bytes, but for the blocks flagged in `skipped`. Valid until this thread's next call.

    The caller must have checked the chunk's header: Blosc2 looks for a plugin when it meets an unknown codec or filter.
    """
    try:
        context = _local.context
    except AttributeError:
        context = _local.context = _Context()
    scratch, address = context.scratch, context.address
    if len(scratch) < nbytes:
        scratch = np.empty(nbytes, np.uint8)
        address = scratch.ctypes.data
        if nbytes <= _KEPT_SCRATCH_BYTES:
            context.scratch, context.address = scratch, address
    status = context.skip(context.handle, skipped, len(skipped))
    if status >= 0:
        status = context.decompress(context.handle, pa.py_buffer(chunk).address, len(chunk), address, nbytes)
    if status != nbytes:
        raise ValueError(f"Blosc2 gave status {status}")
    return scratch
