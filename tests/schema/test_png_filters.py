import imagecodecs
import numpy as np
import pytest

from spark_ml_data.schema import png
from tests.conftest import lacking
from tests.schema.test_files import png_of

CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}


@pytest.fixture(params=["extension", "libpng"])
def decoder(request, monkeypatch):
    if request.param == "libpng":
        monkeypatch.setattr(png, "_png", None)
    elif png._png is None:
        lacking("the extension _png is not built")
    else:
        monkeypatch.setattr(png, "_simplified", None)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("colour", CHANNELS)
def test_rows_of_any_filter_give_what_libpng_gives(decoder, colour, bits):
    rng = np.random.default_rng([colour, bits])
    for width in (1, 2, 3, 5, 67, 600):
        # Few values make ties between a pixel's neighbours, and many make sums wrap.
        for values in (3, 256):
            rows = rng.integers(values, size=(60, 1 + width * CHANNELS[colour] * bits // 8), dtype=np.uint8)
            rows[:, 0] = rng.integers(5, size=60)
            data = png_of(width, 60, bits, colour, rows.tobytes())
            expected = np.atleast_3d(imagecodecs.png_decode(data)).transpose(2, 0, 1)
            pixels = png.decode(memoryview(data), as_numbers=False)
            assert pixels.dtype == expected.dtype
            assert np.array_equal(pixels, expected)
            assert np.array_equal(png.planar(pixels), expected)
            assert np.array_equal(png.planar(pixels[:3]), expected[:3])


@pytest.mark.parametrize("rows", [b"\0abc\5abc", b"\0abc\0ab"], ids=["unknown filter", "short"])
def test_damaged_rows_are_refused(rows):
    with pytest.raises(ValueError, match="damaged"):
        png.decode(memoryview(png_of(1, 2, 8, 2, rows)), as_numbers=False)
