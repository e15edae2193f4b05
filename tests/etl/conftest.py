import pytest


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_ML_DATA_CACHE_DIR", str(tmp_path / "caches"))
    return tmp_path / "caches"
