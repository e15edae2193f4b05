import numpy as np
import pyarrow.compute as pc
import pytest

import spark_ml_data as smd
from spark_ml_data.stores.recordio import tensors
from tests.stores.recordio import writers as w

SEVEN = "01000000 00000000 0000000000000000 00000000 06000000 080310011001 0700000000000000"


def whole(converter, **options):
    (batch,) = converter.dataloader(len(converter), shuffle=False, framework="numpy", **options)
    return batch


@pytest.fixture
def open_tensors(tmp_path):
    def open_(records, names, **options):
        (tmp_path / "a.recordio").write_bytes(w.paddle(records, per_chunk=2))
        return smd.open_recordio(tmp_path / "a.recordio", payload="tensors", names=names, **options)

    return open_


@pytest.fixture
def open_images(tmp_path):
    def open_(labels, images=None, **options):
        images = images or [w.picture(n) for n in range(len(labels))]
        records = [w.image_record(label, 100 + n, images[n]) for n, label in enumerate(labels)]
        w.write_rec(tmp_path / "a.rec", records)
        return smd.open_recordio(tmp_path / "a.rec", payload="image", **options)

    return open_


def test_the_tensor_vector_is_read_and_written(open_tensors):
    label = whole(open_tensors([bytes.fromhex(SEVEN)], ["label"]))["label"]
    assert (label.dtype, label.tolist()) == (np.int64, [[7]])
    assert tensors.pack([tensors.Tensor(label.dtype, (1, 1), (), label.tobytes())]) == bytes.fromhex(SEVEN)


@pytest.mark.parametrize("dtype", w.TYPES)
def test_stored_mini_batches_become_rows_in_their_own_types(open_tensors, dtype):
    images = np.random.default_rng(0).integers(0, 3, (11, 2, 130, 3)).astype(dtype)
    cuts = [slice(0, 4), slice(4, 4), slice(4, 5), slice(5, 9), slice(9, 11)]
    records = [w.mini_batch(w.tensor(images[cut], packed=cut.start == 5), w.tensor(np.arange(11)[cut])) for cut in cuts]
    converter = open_tensors(records, ["image", "n"])
    assert len(converter) == 11
    seen = []
    for rank in range(3):
        for batch in converter.dataloader(2, rank=rank, world_size=3, framework="numpy"):
            np.testing.assert_array_equal(batch["image"], images[batch["n"]], strict=True)
            seen += batch["n"].tolist()
    assert sorted(seen) == list(range(11))


def test_lod_gives_sequences_and_sequences_of_sequences(open_tensors):
    words = np.arange(6).reshape(6, 1)
    record = w.mini_batch(w.tensor(words, [0, 1, 6]), w.tensor(words[:, 0], [0, 2, 3], [0, 1, 4, 6]))
    batch = whole(open_tensors([record] * 3, ["sentence", "paragraph"]))
    assert [sentence.tolist() for sentence in batch["sentence"]] == [[[0]], [[1], [2], [3], [4], [5]]] * 3
    assert batch["paragraph"] == [[[0], [1, 2, 3]], [[4, 5]]] * 3


def test_batches_padded_to_differing_lengths_are_ragged(open_tensors):
    records = [w.mini_batch(w.tensor(np.full((2, 3 + (n == 17)), n))) for n in range(40)]
    assert [row.tolist() for row in whole(open_tensors(records, ["x"]))["x"][33:36]] == [[16] * 3, [17] * 4, [17] * 4]


def test_a_tensor_of_bytes_may_be_declared_an_image_and_a_label_a_class(open_tensors):
    files = [w.picture(0), w.picture(1)]
    data = np.frombuffer(b"".join(files), np.uint8)[:, None]
    record = w.mini_batch(w.tensor(data, [0, len(files[0]), len(data)]), w.tensor(np.array([[1], [0]])))
    fields = {"image": "image", "label": {"kind": "class", "names": ["cat", "dog"]}}
    batch = whole(open_tensors([record], ["image", "label"], fields=fields), channels_last=True)
    np.testing.assert_array_equal(batch["image"], [w.pixels(0), w.pixels(1)])
    assert batch["label"].tolist() == [1, 0]


def test_a_promised_batch_size_is_checked_as_records_are_read(open_tensors):
    records = [w.mini_batch(w.tensor(np.arange(2))) for _ in range(40)]
    assert whole(open_tensors(records, ["x"], rows_per_record=2))["x"].tolist() == [0, 1] * 40
    records[7] = w.mini_batch(w.tensor(np.arange(1)))
    converter = open_tensors(records, ["x"], rows_per_record=2)
    with pytest.raises(ValueError, match=r"offset \d+: record 1 of the chunk .* 1 sample.*rows_per_record is 2"):
        whole(converter)


PAIR = np.arange(2)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (w.mini_batch(w.tensor(PAIR)), r"1 tensor\(s\) \(int64\[2\]\), and names is"),
        (w.mini_batch(w.tensor(PAIR), w.tensor(np.arange(3))), "'x' has 2 sample.* 'y' has 3"),
        (w.mini_batch(w.tensor(PAIR), w.tensor(PAIR / 2)), "'y' is float64 .* in other records int64"),
        (w.mini_batch(w.tensor(PAIR), w.tensor(PAIR, dims=[2, 2**40])), "16 bytes are left"),
        (w.mini_batch(w.tensor(PAIR), w.tensor(PAIR[:0], dims=[2**40, 0])), "has the shape"),
        (w.mini_batch(w.tensor(PAIR), w.tensor(PAIR, [0, 3, 2])), "LoD does not rise from 0 to 2"),
        (w.mini_batch(w.tensor(PAIR), w.tensor(PAIR)) + b"!", "1 bytes follow"),
    ],
    ids=range(7),
)
def test_a_record_that_makes_no_rows_is_named(open_tensors, bad, cause):
    with pytest.raises(ValueError, match=rf"a\.recordio, at offset 0: record 1 of the chunk .*{cause}"):
        open_tensors([w.mini_batch(w.tensor(PAIR), w.tensor(PAIR)), bad], ["x", "y"])


def test_mxnets_images_come_with_label_and_id(open_images):
    converter = open_images([n / 2 for n in range(5)])
    batch = whole(converter, channels_last=True)
    np.testing.assert_array_equal(batch["image"], [w.pixels(n) for n in range(5)])
    assert (batch["label"].dtype, batch["label"].tolist()) == (np.float32, [0, 0.5, 1, 1.5, 2])
    assert batch["id"].tolist() == [100, 101, 102, 103, 104]
    view = whole(converter.filter(pc.field("label") > 1), channels_last=True)
    np.testing.assert_array_equal(view["image"], [w.pixels(3), w.pixels(4)])


def test_label_vectors_are_one_tensor(open_images):
    assert whole(open_images([[1, 2], [3, 4]]))["label"].tolist() == [[1, 2], [3, 4]]


def test_a_face_datasets_leading_record_has_no_image(open_images):
    batch = whole(open_images([[1, 3], 7, 8], [b"", w.picture(1), w.picture(2)]))
    assert batch["image_present"].tolist() == [False, True, True]
    assert [label.tolist() for label in batch["label"]] == [[1, 3], [7], [8]]


def test_a_vector_among_plain_labels_is_not_misread(open_images):
    labels = [[1, 2] if n == 3 else n for n in range(20)]
    with pytest.raises(ValueError, match=r"at offset \d+: the record .* several labels.*'ragged': True"):
        whole(open_images(labels))
    batch = whole(open_images(labels, fields={"label": {"kind": "array", "ragged": True}}))
    assert [label.tolist() for label in batch["label"][2:5]] == [[2], [1, 2], [4]]


def test_labels_declared_a_class_are_whole_ids_with_names(open_images):
    fields = {"label": {"kind": "class", "names": ["cat", "dog"]}}
    converter = open_images([1, 0], fields=fields)
    assert list(converter.classes("label")) == ["cat", "dog"]
    np.testing.assert_array_equal(whole(converter)["label"], np.array([1, 0]), strict=True)
    for label, cause in ((0.5, "not a whole number"), (2, "the id 2, but only 2 names")):
        with pytest.raises(ValueError, match=cause):
            whole(open_images([1, label], fields=fields))


def test_records_that_are_no_images_point_to_bytes(tmp_path):
    for record in (b"short", w.picture(0)):
        w.write_rec(tmp_path / "a.rec", [record])
        with pytest.raises(ValueError, match=r"a\.rec, at offset 0: .*payload='bytes'"):
            smd.open_recordio(tmp_path / "a.rec", payload="image")
