"""Bilinear resizing of 8-bit images, with antialiasing.

torch's kernel is five times as fast as Pillow's. Batches must not depend on whether torch is there, so NumPy repeats
its whole-number arithmetic exactly.
"""

import functools
import sys

import numpy as np

_CHUNK_VALUES = 1 << 18


def resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """From [H, W, C] to [*size, C]."""
    return with_torch(pixels, size) if "torch" in sys.modules and _torch_agrees() else with_numpy(pixels, size)


def with_torch(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    import torch

    image = torch.from_numpy(pixels[None]).permute(0, 3, 1, 2)
    return torch.nn.functional.interpolate(image, size, mode="bilinear", antialias=True).numpy()[0].transpose(1, 2, 0)


@functools.cache
def _torch_agrees() -> bool:
    """torch does not promise its rounding."""
    pixels = np.random.default_rng(0).integers(0, 256, (37, 61, 3), np.uint8)
    return all(np.array_equal(with_torch(pixels, size), with_numpy(pixels, size)) for size in ((16, 9), (50, 77)))


def with_numpy(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    # Across, then down. A pass works on the first axis, where whole rows can be taken at once.
    across = _resampled(pixels.transpose(1, 2, 0), size[1])  # [w, C, H]
    return _resampled(across.transpose(2, 1, 0), size[0]).transpose(0, 2, 1)


def _resampled(values: np.ndarray, length: int) -> np.ndarray:
    if length == len(values):
        return values
    rows = np.ascontiguousarray(values).reshape(len(values), -1)
    taps, weights = _filter(len(values), length)
    out = np.empty((length, rows.shape[1]), np.uint8)
    step = max(1, _CHUNK_VALUES // (taps.shape[1] * rows.shape[1]))
    for start in range(0, length, step):
        part = slice(start, start + step)
        sums = np.einsum("ot,otn->on", weights[part], rows[taps[part]].astype(weights.dtype))
        sums += 0.5
        out[part] = np.minimum(sums, 255, out=sums)
    return out.reshape(length, *values.shape[1:])


@functools.lru_cache(maxsize=512)
def _filter(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """The inputs of each output, and their weights: 15-bit fractions, whose sums are exact in any order."""
    scale = old / new
    support, centres = max(scale, 1), scale * (np.arange(new)[:, None] + 0.5)
    first = np.maximum((centres - support + 0.5).astype(int), 0)
    stop = np.minimum((centres + support + 0.5).astype(int), old)
    taps = first + np.arange((stop - first).max())
    weights = np.maximum(1 - abs((taps - centres + 0.5) * (1 / support)), 0) * (taps < stop)
    weights /= weights.cumsum(axis=1)[:, -1:]
    bits = next((bits for bits in range(22) if int(weights.max() * 2 ** (bits + 1) + 0.5) >= 1 << 15), 22)
    exact = np.float32 if bits <= 16 else np.float64
    return np.minimum(taps, old - 1), (np.floor(weights * 2**bits + 0.5) / 2**bits).astype(exact)
