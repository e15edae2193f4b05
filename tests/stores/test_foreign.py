import json

import pytest

import spark_ml_data as smd
from tests.stores.helpers import save, values_of


@pytest.mark.parametrize(
    ("marker", "name"), [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_table_whose_log_we_do_not_read_is_refused(tmp_path, marker, name):
    save(tmp_path / "data" / "a.parquet", {"id": [1]})
    (tmp_path / marker).parent.mkdir()
    (tmp_path / marker).write_text("{}")
    with pytest.raises(ValueError, match=f"{name} table.*make_converter"):
        smd.open_dataset(tmp_path)


def test_a_streams_output_is_read_with_a_warning(tmp_path):
    (save(tmp_path / "a.parquet", {"id": [1]}).parent / "_spark_metadata").mkdir()
    with pytest.warns(UserWarning, match="Spark stream"):
        assert values_of(smd.open_dataset(tmp_path)) == [1]


def test_files_that_databricks_did_not_commit_or_has_replaced_are_left_out(tmp_path):
    folder = tmp_path / "day=1"
    # By id: replaced, committed, a failed task of that write, a failed write, and one whose markers were vacuumed.
    names = [f"part-0000{id}-tid-{write}-x.c000.parquet" for id, write in enumerate([11, 22, 22, 33, 44])]
    for id, name in enumerate(names):
        save(folder / name, {"id": [id]})
    for write in (11, 22, 33):
        (folder / f"_started_{write}").touch()
    (folder / "_committed_11").write_text(json.dumps({"added": names[:1], "removed": []}))
    (folder / "_committed_22").write_text(json.dumps({"added": names[1:2], "removed": names[:1]}))
    with pytest.warns(UserWarning, match="failed or replaced writes"):
        assert values_of(smd.open_dataset(tmp_path)) == [1, 4]


@pytest.mark.parametrize(
    ("url", "remedy"), [("data/*.parquet", "name the folder"), ("main.ml.features", "make_converter"), (["a"], "union")]
)
def test_what_other_readers_take_for_a_path_gets_its_remedy(url, remedy):
    with pytest.raises((FileNotFoundError, TypeError), match=remedy):
        smd.open_dataset(url)
