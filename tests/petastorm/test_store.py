"""petastorm's datasets under open_dataset."""

import io
import pickle
import random

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import spark_ml_data as smd
from spark_ml_data.petastorm import make_batch_reader, make_reader
from spark_ml_data.petastorm.codecs import CompressedImageCodec, CompressedNdarrayCodec, NdarrayCodec
from spark_ml_data.petastorm.unischema import UnischemaField
from spark_ml_data.stores.petastorm import cells, pickles
from spark_ml_data.stores.petastorm.metadata import SCHEMA_KEY, CodecName, parse_schema, pickle_schema

VERSIONS = ["0.4.3", "0.5.1", "0.7.0"]


def pickled_schema(folder):
    return pq.read_metadata(folder / "_common_metadata").metadata[SCHEMA_KEY]


def everything(converter, **options):
    (batch,) = converter.dataloader(len(converter), shuffle=False, framework="numpy", **options)
    return batch


@pytest.mark.parametrize("version", VERSIONS)
def test_old_datasets_read_whole_as_numpy_and_opencv_decode_them(samples, version):
    folder = samples / "petastorm" / version
    batch = everything(smd.open_dataset(folder), channels_last=True)
    stored = pq.read_table(folder).to_pylist()
    assert batch["id"].tolist() == [row["id"] for row in stored]
    assert sorted(batch["id"]) == list(range(100))
    assert batch["python_primitive_uint8"].dtype == np.uint8
    for at, row in enumerate(stored):
        for name, value in row.items():
            if name == "image_png":
                value = cv2.imdecode(np.frombuffer(value, np.uint8), cv2.IMREAD_COLOR_RGB)
            elif isinstance(value, bytes):
                value = np.load(io.BytesIO(value))
            if value is None:
                assert not batch[f"{name}_present"][at]
            else:
                assert np.asarray(batch[name][at]).tolist() == np.asarray(value).tolist()


def test_datasets_mix_shard_cache_and_resume_in_place(samples, tmp_path):
    both = smd.union({version: smd.open_dataset(samples / "petastorm" / version) for version in VERSIONS[:2]})
    both = pickle.loads(pickle.dumps(both.filter(pc.field("python_primitive_uint8") >= 0)))
    options = {"mix": "even", "rank": 1, "world_size": 3, "cache": "disk", "cache_dir": tmp_path, "crop": (8, 8)}
    options |= {"columns": ["source", "matrix", "image_png"], "framework": "numpy"}
    loader, resumed = both.dataloader(4, **options), both.dataloader(4, **options)
    batches = iter(loader)
    assert sorted(next(batches)["source"]) == ["0.4.3", "0.4.3", "0.5.1", "0.5.1"]
    resumed.load_state_dict(loader.state_dict())
    for first, second in zip(batches, resumed, strict=True):
        np.testing.assert_equal(first, second)


@pytest.mark.parametrize("codec", [NdarrayCodec(), CompressedNdarrayCodec()], ids=repr)
def test_an_array_field_may_be_declared_a_disparity_map(dataset, codec):
    maps = list(np.arange(48, dtype=np.float32).reshape(2, 4, 6))
    url = dataset([2], [UnischemaField("map", np.float32, (None, None), codec)], map=maps)
    batch = everything(smd.open_dataset(url, fields={"map": "disparity"}), crop=(2, 2))
    np.testing.assert_array_equal(batch["map"], [values[1:3, 2:4] for values in maps])


@pytest.mark.parametrize("shape", [(), (2,), (None,), (None, 2), (2, None), (None, 2, None), (2, 3, 2)], ids=str)
def test_arrays_of_any_shape_come_back(dataset, shape):
    rng = np.random.default_rng(0)
    values = [np.asarray(rng.integers(99, size=[side or rng.integers(1, 4) for side in shape])) for _ in range(6)]
    values[1] = values[4] = values[5] = None
    url = dataset([4, 2], [UnischemaField("a", np.int64, shape, NdarrayCodec(), True)], a=values)
    batch = everything(smd.open_dataset(url))
    found = [value.tolist() if present else None for value, present in zip(batch["a"], batch["a_present"], strict=True)]
    assert found == [value if value is None else value.tolist() for value in values]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [(), (3,), (4,)])
@pytest.mark.parametrize("size", [(1, 1), (9, 33)])
def test_pngs_that_opencv_wrote_keep_every_bit(dtype, channels, size):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, size + channels, dtype)
    file = cv2.imencode(".png", pixels[..., [2, 1, 0, 3][: channels[0]]] if channels else pixels)[1]
    np.testing.assert_array_equal(cells.decode(CodecName.IMAGE, file), pixels, strict=True)


@pytest.mark.parametrize(("grey", "colour"), [("tiff", "tiff"), ("pgm", "ppm")])
def test_other_16_bit_images_keep_every_bit_or_are_refused(dataset, grey, colour):
    def written(format, values):
        field = UnischemaField("a", np.uint16, values.shape, CompressedImageCodec(format))
        return dataset([1], [field], f"{values.ndim}", a=[cv2.imencode(f".{format}", values)[1].tobytes()])

    pixels = np.random.default_rng(0).integers(0, 65536, (4, 5, 3), np.uint16)
    np.testing.assert_array_equal(next(make_reader(written(grey, pixels[..., 0]))).a, pixels[..., 0], strict=True)
    url = written(colour, pixels)
    for read in (lambda: everything(smd.open_dataset(url)), lambda: list(make_reader(url))):
        with pytest.raises(ValueError, match="16-bit colours"):
            read()


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("cell", "cause"),
    [(saved(np.zeros(2))[:-1], "cut short"), (saved(np.array([{}, {}])), "never loaded"), (b"", "damaged")],
    ids=["short", "objects", "empty"],
)
def test_a_bad_cell_is_named_by_field_and_file(dataset, cell, cause):
    url = dataset([1, 1], [UnischemaField("a", np.float64, (2,), NdarrayCodec())], a=[np.zeros(2), cell])
    for read in (lambda: everything(smd.open_dataset(url)), lambda: list(make_reader(url))):
        with pytest.raises(ValueError, match=rf"'a' of .*0.parquet, row group 1 .*{cause}"):
            read()


@pytest.mark.parametrize("codec", [NdarrayCodec(), CompressedNdarrayCodec(), CompressedImageCodec("bmp")], ids=repr)
@pytest.mark.filterwarnings("ignore")
def test_damage_to_a_cell_raises_nothing_but_value_errors(codec):
    field = UnischemaField("a", np.uint8, (3, 4))
    cell = codec.encode(field, np.ones((3, 4), np.uint8))
    rng, refused = random.Random(0), 0
    for _ in range(500):
        changed = bytearray(cell)
        changed[rng.randrange(len(cell))] = rng.randrange(256)
        try:
            codec.decode(field, changed)
        except ValueError:
            refused += 1
    assert refused


@pytest.mark.parametrize("module", ["os", "petastorm.codecs", "numpy", "builtins"])
def test_a_schema_that_names_anything_else_is_refused_and_not_run(parquet, tmp_path, module):
    url = parquet([1])
    payload = f"c{module}\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode()
    pq.write_metadata(pa.schema([], {SCHEMA_KEY: payload}), tmp_path / "rows" / "_common_metadata")
    for call in (smd.open_dataset, make_reader):
        with pytest.raises(ValueError, match=rf"_common_metadata .*'{module}.mkdir', which is refused"):
            call(url)
    assert not (tmp_path / "ran").exists()


def test_names_on_the_list_are_not_called_either():
    assert pickles.loads(b"cbuiltins\nbytes\n(I5\ntR.") == pickles.Instance(pickles.Name("builtins", "bytes"), (5,))


@pytest.mark.parametrize("package", [b"av.experimental.deepdrive.dataset_toolkit", b"av.ml.dataset_toolkit"])
def test_petastorms_earlier_package_names_are_known(samples, package):
    data = pickled_schema(samples / "petastorm" / "0.4.3")
    assert parse_schema(data.replace(b"cpetastorm.", b"c" + package + b".")) == parse_schema(data)


@pytest.mark.filterwarnings("ignore")
def test_damage_to_a_schema_raises_nothing_but_value_errors(samples):
    old = pickled_schema(samples / "petastorm" / "0.7.0")
    new = pickle_schema(parse_schema(old))
    assert parse_schema(new) == parse_schema(old)
    rng, refused = random.Random(0), 0
    for data in [old, new] * 200:
        changed = bytearray(data)
        changed[rng.randrange(len(data))] = rng.choice(data)
        try:
            parse_schema(bytes(changed))
        except ValueError:
            refused += 1
    assert refused > 100


def test_a_schema_that_its_files_contradict_is_refused(dataset):
    with pytest.raises(ValueError, match=r"'a' .* has a NdarrayCodec, but its column is int64"):
        smd.open_dataset(dataset([1], [UnischemaField("a", np.int64, (1,), NdarrayCodec())], a=[1]))


@pytest.mark.slow
def test_a_dataset_on_s3_reads_as_a_folder_and_as_a_list_of_files(samples, s3):
    folder, key = samples / "petastorm" / "0.7.0", f"{s3.bucket}/petastorm"
    files = sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    for file in files:
        with s3.filesystem.open_output_stream(f"{key}/{file}") as stream:
            stream.write((folder / file).read_bytes())
    options = {"storage_options": s3.storage_options, "shuffle_row_groups": False}
    batch = everything(smd.open_dataset(f"s3://{key}", storage_options=s3.storage_options))
    np.testing.assert_array_equal(batch["matrix"], everything(smd.open_dataset(folder))["matrix"])
    np.testing.assert_array_equal([row.matrix for row in make_reader(f"s3a://{key}", **options)], batch["matrix"])
    groups = make_batch_reader([f"s3://{key}/{file}" for file in files if file.suffix == ".parquet"], **options)
    np.testing.assert_array_equal(np.concatenate([group.id for group in groups]), batch["id"])
