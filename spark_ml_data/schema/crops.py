"""The compiled shortcut from cells to a batch, where it is installed. Without it, cells.py reads the same pixels."""

import ctypes
import functools
import logging
from types import ModuleType

import numpy as np
import xxhash._xxhash

from spark_ml_data.schema import blosc, container
from spark_ml_data.schema.cells import STORED_TYPES
from spark_ml_data.schema.fields import Field
from spark_ml_data.schema.pixels import null_value


@functools.cache
def decoder() -> ModuleType | None:
    """The module `_crops`, ready for use. It links to nothing, and borrows the codecs that our dependencies carry."""
    try:
        from spark_ml_data.schema import _crops

        hashes, codecs = ctypes.CDLL(xxhash._xxhash.__file__), ctypes.CDLL(blosc.library_path())
        # On x86, the first picks the widest instructions that the processor has.
        functions = [getattr(hashes, "XXH3_64bits_dispatch", None) or hashes.XXH3_64bits]
        functions += codecs.ZSTD_createDCtx, codecs.ZSTD_freeDCtx, codecs.ZSTD_decompressDCtx
        functions.append(codecs.LZ4_decompress_safe)
    except (ImportError, OSError, AttributeError) as error:
        logging.getLogger("spark_ml_data").warning(
            "tiles are decoded more slowly, as the compiled decoder cannot be loaded (%s). "
            "Install spark-ml-data again with pip, where there is a C compiler.",
            error,
        )
        return None
    _crops.bind(*(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions))
    return _crops


def type_and_null(field: Field, dtype: np.dtype) -> tuple[int, int] | None:
    """What `_crops.start` must know of a field whose batches have this dtype. None if no cell is stored so."""
    if dtype.char not in STORED_TYPES[field.kind]:
        return None
    return container.DTYPES.index(dtype), int.from_bytes(dtype.type(null_value(field)).tobytes(), "little")
