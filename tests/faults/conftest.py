import contextlib

import numpy as np
import pytest
from PIL import Image

import spark_ml_data as smd
from tests.faults.drivers import Drivers
from tests.faulty_proxy import FaultyProxy


@pytest.fixture(scope="module")
def drivers():
    with contextlib.closing(Drivers()) as started:
        yield started


@pytest.fixture(scope="session")
def address(sessions):
    """Of the shared JVM's Connect server."""
    return f"sc://127.0.0.1:{sessions['classic'].conf.get('spark.connect.grpc.binding.port')}"


@pytest.fixture
def proxy(s3):
    with FaultyProxy(s3) as started:
        yield started


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    """The URL of a new table, and the storage options for it."""
    if request.param == "disk":
        return str(tmp_path / "table"), None
    s3 = request.getfixturevalue("s3")
    return f"s3://{s3.bucket}/{tmp_path.parent.name}-{tmp_path.name}", s3.storage_options


@pytest.fixture(scope="session")
def every_codec(sessions, tmp_path_factory):
    """Most of its cells are large enough to be mapped."""
    return ingest_every_codec(sessions["classic"], tmp_path_factory.mktemp("frames"), (150, 200))


@pytest.fixture(scope="session")
def thumbnails(sessions, tmp_path_factory):
    """Small enough to be stored raw."""
    return ingest_every_codec(sessions["classic"], tmp_path_factory.mktemp("thumbnails"), (15, 20))


def ingest_every_codec(spark, folder, size):
    """A table of 48 rows with a field for each way to store pixels, and the fields' names."""
    rng = np.random.default_rng(0)
    for n in range(48):
        image = Image.fromarray(rng.integers(32, size=(*size, 3), dtype=np.uint8) * 8)
        image.save(folder / f"{n}-image.png", compress_level=1)
        image.save(folder / f"{n}-photo.jpg", quality=90)
        Image.fromarray(rng.integers(64, size=size, dtype=np.uint8)).save(folder / f"{n}-mask.png", compress_level=1)
        np.save(folder / f"{n}-disparity.npy", rng.integers(1024, size=size).astype(np.float32) / 8)
    fields = {
        "tiles": ("image", "tiles", "image.png"),
        "jpeg": ("image", "tiles", "photo.jpg"),
        "png": ("image", "png", "image.png"),
        "original_png": ("image", "original", "image.png"),
        "original_jpeg": ("image", "original", "photo.jpg"),
        "mask": ("mask", "tiles", "mask.png"),
        "png_mask": ("mask", "png", "mask.png"),
        "disparity": ("disparity", "tiles", "disparity.npy"),
        "original_disparity": ("disparity", "original", "disparity.npy"),
    }
    config = {
        "fields": {name: {"kind": kind, "codec": codec} for name, (kind, codec, _) in fields.items()},
        "sources": {
            "s": {"root": str(folder), "files": {name: f"{{n}}-{file}" for name, (*_, file) in fields.items()}}
        },
    }
    smd.ingest(spark, config, folder / "table")
    return folder / "table", list(fields)
