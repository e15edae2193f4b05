"""How a file's stored values become a field's, and the cell that holds them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from spark_ml_data.schema import container, files, png
from spark_ml_data.schema.declared import is_integer, one_of
from spark_ml_data.schema.fields import Codec, Field, Kind
from spark_ml_data.schema.pixels import (
    check_fits,
    declares,
    field_pixels,
    file_values,
    is_grey,
    mask_ids,
    needed_dtype,
    one_channel,
    unscaled,
)

_KEYS_OF_KIND = {
    Kind.DISPARITY: ("packing", "invalid", "offset", "divide_by", "from_depth"),
    Kind.DEPTH: ("packing", "invalid", "offset", "divide_by"),
    Kind.MASK: ("packing", "invalid", "classes"),
}
ENCODING_KEYS = frozenset(key for keys in _KEYS_OF_KIND.values() for key in keys)


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """The steps from a stored value to a field's, in the order in which they apply."""

    packing: str | None = None
    """How 8-bit channels make one number: `bgra_float32`, or `rgb_uint24` for R x 65536 + G x 256 + B."""
    invalid: tuple[float, ...] = ()
    """Stored values that mean unknown."""
    offset: float = 0
    divide_by: float | None = None
    """A value is (stored + offset) / divide_by."""
    from_depth: float | None = None
    """Focal length in pixels x baseline, where that value is a depth and the field a disparity."""
    classes: tuple[tuple[int, int], ...] | None = None
    """Pairs of a stored value and its class id. Other stored values are ignored."""


@dataclass
class Encoded:
    cell: bytes
    size: tuple[int, int]
    dtype: str
    """The narrowest batch dtype that holds the cell's values."""


def parse_encoding(options: Mapping[str, Any], field: Field, *, where: str) -> Encoding:
    """From the ENCODING_KEYS among a file's options. Other keys are the caller's to check."""
    given = {key: value for key, value in options.items() if key in ENCODING_KEYS and value is not None}
    allowed = _KEYS_OF_KIND.get(field.kind, ())
    try:
        for key in given:
            if key not in allowed:
                others = f"It takes: {', '.join(allowed)}." if allowed else "Remove it, or correct the field's kind."
                raise ValueError(f"{key} does not apply to a field of kind '{field.kind}'. {others}")
        return Encoding(**{key: _parse_option(key, value, field) for key, value in given.items()})
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None


def _parse_option(key: str, value: Any, field: Field) -> Any:
    if key == "packing":
        return one_of(key, value, ("rgb_uint24",) if field.kind is Kind.MASK else ("bgra_float32", "rgb_uint24"))
    if key == "classes":
        return _parse_classes(value, field)
    if key == "invalid":
        return tuple(_number(key, item) for item in (value if isinstance(value, list | tuple) else [value]))
    number = _number(key, value)
    if not math.isfinite(number) or (key == "divide_by" and number == 0) or (key == "from_depth" and number <= 0):
        wanted = {"divide_by": "a finite number other than 0", "from_depth": "focal length in pixels x baseline"}
        raise ValueError(f"{key} is {value!r}. Use {wanted.get(key, 'a finite number')}.")
    return number


def _number(key: str, value: Any) -> float:
    try:
        # Through text, because YAML reads 1e4 as text, and because True must not pass for 1.
        return float(str(value))
    except ValueError:
        raise ValueError(f"{key} is {value!r}. Use a number.") from None


def _parse_classes(classes: Any, field: Field) -> tuple[tuple[int, int], ...]:
    if not isinstance(classes, Mapping) or not classes:
        raise ValueError(f"classes is {classes!r}. Map stored values to class ids, as in {{255: 0, 128: 1}}.")
    limits = np.iinfo(np.uint8 if declares(field, "dtype") and field.dtype == "uint8" else np.int32)
    pairs: dict[int, int] = {}
    for key, class_id in classes.items():
        # The keys of a JSON object are text.
        stored = int(key) if isinstance(key, str) and key.removeprefix("-").isdecimal() else key
        if not is_integer(stored) or not is_integer(class_id) or not limits.min <= class_id <= limits.max:
            raise ValueError(
                f"classes maps {key!r} to {class_id!r}. Use whole numbers, with ids that fit {limits.dtype}."
            )
        if pairs.setdefault(int(stored), int(class_id)) != class_id:
            raise ValueError(f"classes maps {stored} twice. Keep one.")
    return tuple(sorted(pairs.items()))


def encode_file(data: bytes, field: Field, encoding: Encoding) -> Encoded:
    """Decodes all of a file, so that a damaged one fails here and not in training, and makes its cell."""
    view = memoryview(data).cast("B")
    is_converted = encoding != Encoding()
    values = file_values(view, field)
    pixels = field_pixels(_convert(values, field, encoding) if is_converted else values, field)
    size = pixels.shape[1], pixels.shape[2]
    if declares(field, "shape") and size != field.shape:
        raise ValueError(f"its size is {size}, and the field declares {field.shape}. Correct or remove `shape`.")
    if declares(field, "dtype"):
        check_fits(pixels.dtype, np.dtype(field.dtype), field)

    if field.codec is Codec.ORIGINAL and not is_converted:
        return Encoded(bytes(data), size, needed_dtype(pixels.dtype, field))
    if field.kind is Kind.IMAGE and pixels.itemsize == 2 and declares(field, "dtype") and field.dtype == "uint8":
        pixels = (pixels >> 8).astype(np.uint8)
    if field.codec is not Codec.TILES:
        fits_grey = pixels.dtype == np.int32 and pixels.min() >= 0 and pixels.max() <= 0xFFFF
        cell = png.encode(pixels.astype(np.uint16) if fits_grey else pixels)
    elif field.kind is Kind.IMAGE and files.format_of(view) == "jpeg":
        cell = container.pack_jpeg(bytes(data), values.shape)
    else:
        if len(pixels) == 3 and is_grey(pixels):
            pixels = pixels[:1]
        cell = container.pack_pixels(pixels, is_mask=field.kind is Kind.MASK)
    return Encoded(cell, size, needed_dtype(pixels.dtype, field))


def _convert(values: np.ndarray, field: Field, encoding: Encoding) -> np.ndarray:
    stored = _unpack(values, encoding.packing) if encoding.packing else one_channel(values, field)
    if field.kind is not Kind.MASK and stored.dtype.kind != "f" and encoding.divide_by is None:
        raise unscaled(stored, field)
    convert = _class_ids if field.kind is Kind.MASK else _measures
    # Packed bytes can spell signalling NaNs, and a depth of 0 is divided by before it is set aside.
    with np.errstate(all="ignore"):
        if stored.dtype.kind == "u" and stored.itemsize <= 2:
            # Each possible value is converted once, rather than each pixel.
            return convert(np.arange(int(stored.max()) + 1), field, encoding).take(stored)
        return convert(stored, field, encoding)


def _is_invalid(stored: np.ndarray, encoding: Encoding) -> np.ndarray:
    found = np.zeros(stored.shape, bool)
    for value in encoding.invalid:
        found |= np.isnan(stored) if math.isnan(value) else stored == value
    return found


def _class_ids(stored: np.ndarray, field: Field, encoding: Encoding) -> np.ndarray:
    ids = stored
    if encoding.classes is not None:
        classes = dict(encoding.classes)
        values, index = np.unique(stored, return_inverse=True)
        ids = np.array([classes.get(value, field.ignore) for value in values.tolist()])[index].reshape(stored.shape)
    return mask_ids(np.where(_is_invalid(stored, encoding), np.array([field.ignore]), ids))


def _measures(stored: np.ndarray, field: Field, encoding: Encoding) -> np.ndarray:
    unknown = _is_invalid(stored, encoding)
    # In float64, so that the result is rounded once.
    result = stored.astype(np.float64)
    if encoding.offset:
        result += encoding.offset
    if encoding.divide_by is not None:
        result /= encoding.divide_by
    if encoding.from_depth is not None:
        unknown |= (result <= 0) | np.isinf(result)
        np.divide(encoding.from_depth, result, out=result)
    result[unknown] = np.nan
    return result.astype(np.float32)


def _unpack(values: np.ndarray, packing: str) -> np.ndarray:
    order = (2, 1, 0, 3) if packing == "bgra_float32" else (2, 1, 0)
    if values.dtype != np.uint8 or len(values) < len(order):
        raise ValueError(
            f"packing {packing} needs {len(order)} channels of uint8, and it has {len(values)} of {values.dtype}. "
            "Correct or remove `packing`."
        )
    packed = np.zeros((*values.shape[1:], 4), np.uint8)
    for byte, channel in enumerate(order):
        packed[..., byte] = values[channel]
    return packed.view("<f4" if packing == "bgra_float32" else "<i4").transpose(2, 0, 1)
