import numpy as np
import pytest
from PIL import Image

from spark_ml_data.loader import resizing


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_numpy_gives_torchs_pixels_exactly_and_pillows_nearly(channels):
    rng = np.random.default_rng(channels)
    for _ in range(150):
        old, new = (tuple(np.exp(rng.uniform(0, 5.5, 2)).astype(int).tolist()) for _ in range(2))
        pixels = rng.choice(np.array([0, 1, 77, 254, 255], np.uint8), (*old, channels))
        ours = resizing.with_numpy(pixels, new)
        np.testing.assert_array_equal(ours, resizing.with_torch(pixels, new), err_msg=f"{old} to {new}")
        pillows = Image.fromarray(pixels[..., 0]).resize(new[::-1], Image.Resampling.BILINEAR)
        assert abs(ours[..., 0].astype(int) - np.asarray(pillows)).max() <= 2
