import re
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from PIL import Image

from spark_ml_data.cli.main import main
from tests.sources.folders import npy, picture, write


@pytest.fixture
def dry_run(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)

    def dry_run(fields, *options, **source):
        source = {"root": "data", **source} if "files" in source else source
        write(tmp_path, {"c.yaml": yaml.safe_dump({"fields": fields, "sources": {"s": source}}, sort_keys=False)})
        before = set(tmp_path.rglob("*"))
        status = main(["ingest", str(tmp_path / "c.yaml"), "--dry-run", *options])
        assert set(tmp_path.rglob("*")) == before
        return status, *capsys.readouterr()

    return dry_run


def test_pairs_gaps_and_the_expected_size_are_shown(dry_run, tmp_path):
    images = {f"{side}/{n:02}.png": picture(size=(20, 30), seed=n) for side in "lr" for n in range(40)}
    del images["r/07.png"], images["l/08.png"]
    rows = "".join(f"{n},{'Cat' if n == 1 else 'cat'}\n" for n in range(40))
    write(tmp_path / "data", images | {"l.csv": "n,label\n" + rows})
    fields = {"left": "image", "right": "image", "label": "class"}
    source = {"files": {"left": "l/{n}.png", "right": "r/{n}.png"}, "labels": {"path": "l.csv", "key": "n"}}
    status, out, err = dry_run(fields, **source)
    assert (status, "would fail, with 2 gaps" in err) == (1, True)
    # Cells this small are stored raw, after a header of 28 bytes.
    assert re.search(rf"\ns +38 +100% +100% +100% +20x30 .* kB +{38 * 2 * (1800 + 28) / 1000:.1f} kB +1 +2\n", out)
    assert re.search(r"left +l/00.png\n +right +r/00.png\n +n +00\n +label +cat\n", out)
    for note in ("r/07.png is missing", "line 10: '8' has no file", "such as r/08.png", "'Cat' and 'cat' are two"):
        assert note in out
    assert dry_run(fields, "--on-error", "skip", **source)[:2] == (0, out)


def test_files_as_people_have_them_are_all_read(dry_run, tmp_path, samples):
    data = tmp_path / "data"
    shutil.copytree(samples / "images/jpeg", data / "_été [1] 50%")
    Image.new("RGB", (9, 9)).save(data / "_été [1] 50%/_progressive.JPG", progressive=True)
    write(data, dict.fromkeys([".DS_Store", "_été [1] 50%/._hopper.jpg", "_été [1] 50%/Thumbs.db"], b"litter"))
    (data / "linked").symlink_to(samples / "images/jpeg")
    status, out, _ = dry_run({"image": "image", "label": "class"}, files={"image": "{label}/{name}.jpg"})
    assert status == 0
    assert "label: 2 classes, with their rows: _été [1] 50% (10), linked (9)" in out


@pytest.mark.parametrize(
    ("kind", "files", "message"),
    [
        ("disparity", {}, r"x/1.png under .* uint16 integers, whose scale .* `divide_by`"),
        ("array", {"x/1.png": npy(np.array([None]), allow_pickle=True)}, r"x/1.png under .* pickled"),
        ("mask", {"x/1.PNG": b""}, "both x/1.PNG and x/1.png could be the 'x'"),
    ],
)
def test_bad_files_are_reported_by_name(dry_run, tmp_path, kind, files, message):
    write(tmp_path / "data", {"1.png": picture(), "x/.keep": b""})
    Image.fromarray(np.ones((6, 8), np.uint16)).save(tmp_path / "data/x/1.png")
    write(tmp_path / "data", files)
    status, out, _ = dry_run({"image": "image", "x": kind}, files={"image": "{n}.png", "x": "x/{n}.png"})
    assert status == 1
    assert re.search(message, out)


def test_control_characters_in_names_never_reach_the_terminal(dry_run, tmp_path):
    write(tmp_path / "data", {"\x1b[2J\n\u202e/1.png": picture(), "\x1b[1m/2.png": b"not an image"})
    _, out, _ = dry_run({"image": "image", "label": "class"}, files={"image": "{label}/{n}.png"})
    assert out.replace("\n", "").isprintable()
    assert r"\x1b[2J\n\u202e/1.png" in out
    assert r"\x1b[1m/2.png" in out


def test_a_table_is_looked_at_too(dry_run, tmp_path):
    rows = {"id": [1, 2], "content": [picture(), b"junk"], "note": ["a", "b"]}
    pq.write_table(pa.table(rows), tmp_path / "t.parquet")
    status, out, _ = dry_run({"image": "image"}, table="t.parquet", columns={"image": "content"})
    assert status == 1
    assert "ids from id; image (from content), note." in out
    assert re.search(r"Gap in s: row 1 of .*t.parquet.*unknown format", out)


def test_paddles_tensors_become_images_and_classes(dry_run, tmp_path):
    from spark_ml_data.stores.recordio import paddle, tensors

    files = [picture(), picture(size=(7, 9))]
    ends = np.cumsum([0, *map(len, files)])
    images = tensors.Tensor(np.dtype("u1"), (ends[-1], 1), (ends,), b"".join(files))
    labels = tensors.Tensor(np.dtype("<i8"), (2, 1), (), np.array([1, 0], "<i8").tobytes())
    write(tmp_path, {"a.recordio": paddle.pack_chunk([tensors.pack([images, labels])], snappy=False)})
    fields = {"image": "image", "label": {"kind": "class", "names": ["cat", "dog"]}}
    status, out, _ = dry_run(fields, recordio="*.recordio", payload="tensors", names=["image", "label"])
    assert status == 0
    assert re.search(r"\ns +2 +~100% +~100% +6x8 to 7x9 ", out)


def test_an_output_is_needed_unless_the_run_is_dry(dry_run, tmp_path, capsys):
    dry_run({"image": "image"}, files={"image": "{n}.png"})
    assert main(["ingest", str(tmp_path / "c.yaml")]) == 1
    assert "ingest needs --output" in capsys.readouterr().err
