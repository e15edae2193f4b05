"""The largest image and array that are read. Sizes are checked as headers give them, before anything is allocated."""

import math

MAX_SIDE = 65_535
MAX_PIXELS = 1 << 27
MAX_ITEMS = 1 << 27
MAX_AXES = 8


def check_size(height: int, width: int) -> None:
    if height < 1 or width < 1:
        raise ValueError(f"its size of {height} x {width} holds no pixel. Replace it or leave it out.")
    if height > MAX_SIDE or width > MAX_SIDE or height * width > MAX_PIXELS:
        raise ValueError(
            f"its size of {height} x {width} is past the limit of {MAX_SIDE:,} pixels a side and "
            f"{MAX_PIXELS:,} in all. Cut it into smaller images."
        )


def check_items(shape: tuple[int, ...]) -> None:
    # An array with no item still takes a list for each place along its other axes.
    if len(shape) > MAX_AXES or min(shape, default=0) < 0 or math.prod(max(side, 1) for side in shape) > MAX_ITEMS:
        raise ValueError(
            f"its shape {shape} is past the limit of {MAX_AXES} axes and {MAX_ITEMS:,} items. Split the array."
        )


def damaged(what: str, cause: object) -> ValueError:
    return ValueError(f"the {what} is damaged or cut short ({cause}). Restore it from its origin, or leave it out.")
