import importlib.metadata
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The source archive, and the wheel that is built from it."""
    work = tmp_path_factory.mktemp("dist")
    shutil.copytree(ROOT, work / "source", ignore=lambda folder, names: ignored(Path(folder), names))
    command = [Path(sys.executable).with_name("pyproject-build"), "--no-isolation", "--outdir", work, work / "source"]
    subprocess.run(command, check=True, capture_output=True)
    return next(work.glob("*.tar.gz")), next(work.glob("*.whl"))


def ignored(folder, names):
    generated = {"build", "dist", "data", "checkpoints"} if folder == ROOT else {"__pycache__"}
    return [name for name in names if name in generated or name.startswith(".") or name.endswith(".egg-info")]


def files_under(*folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    return {str(p.relative_to(ROOT)) for p in paths if p.is_file() and not {"__pycache__", ".DS_Store"} & set(p.parts)}


def test_the_wheel_holds_the_whole_package_and_nothing_else(dist):
    with zipfile.ZipFile(dist[1]) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == files_under("spark_ml_data")


def test_the_source_archive_can_run_the_demo(dist):
    with tarfile.open(dist[0]) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert not ({"build.py"} | files_under("tools", "jobs", "conf")) - names


def base_distributions():
    """What `pip install spark-ml-data` brings."""
    found, waiting = set(), list(PROJECT["project"]["dependencies"])
    while waiting:
        requirement = Requirement(waiting.pop())
        name = canonicalize_name(requirement.name)
        if name not in found and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            found.add(name)
            waiting += importlib.metadata.requires(name) or []
    return found


def test_the_wheel_loads_numpy_batches_with_only_its_base_dependencies(dist, tmp_path):
    site = tmp_path / "site"
    with zipfile.ZipFile(dist[1]) as wheel:
        wheel.extractall(site)
    for distribution in map(importlib.metadata.distribution, base_distributions()):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    program = """
import importlib.util, pyarrow as pa, pyarrow.parquet as pq, spark_ml_data as smd
assert not any(map(importlib.util.find_spec, ["torch", "pyspark", "pandas"]))
pq.write_table(pa.table({"x": range(10)}), "rows.parquet")
print(sorted(int(x) for batch in smd.open_dataset("rows.parquet").dataloader(4, framework="numpy") for x in batch["x"]))
"""
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site)}, "capture_output": True, "text": True}
    run = subprocess.run([sys.executable, "-S", "-c", program], **options)
    assert run.stdout == f"{list(range(10))}\n", run.stderr


def test_every_requirement_has_a_pin_that_satisfies_it():
    lines = (ROOT / "tools" / "constraints.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): version for name, version in pairs}
    project = PROJECT["project"]
    lists = [
        project["dependencies"],
        *project["optional-dependencies"].values(),
        *PROJECT["dependency-groups"].values(),
    ]
    for requirement in (Requirement(text) for texts in lists for text in texts):
        if (name := canonicalize_name(requirement.name)) not in ("spark-ml-data", "horovod", "tensorflow"):
            assert name in pins, f"add {name} to tools/constraints.txt"
            assert pins[name] in requirement.specifier
