import os
import subprocess
import sys
import threading

import pytest

from tools import horovod_wheel, parts, system
from tools.shell import ROOT, BuildError


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def bare_path(tmp_path, monkeypatch):
    """A PATH that holds apt-get and nothing else."""
    script(tmp_path / "bin" / "apt-get", "")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.delenv("CXX", raising=False)
    return tmp_path / "bin"


def test_a_fresh_clone_names_every_missing_system_part_before_installing(tmp_path, bare_path):
    clone = tmp_path / "clone"
    for path in [ROOT / "build.py", ROOT / "pyproject.toml", *(ROOT / "tools").glob("*.*")]:
        (clone / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        (clone / path.relative_to(ROOT)).write_bytes(path.read_bytes())
    # -S leaves out site-packages, which shows that build.py needs the standard library only.
    run = subprocess.run([sys.executable, "-S", clone / "build.py", "demo"], capture_output=True, text=True)
    assert run.returncode == 1
    for package in ("default-jdk-headless", "g++", "make"):
        assert f"sudo apt-get install {package}\n" in run.stderr
    assert "Traceback" not in run.stderr
    assert not (clone / ".venv").exists()


@pytest.mark.parametrize(
    ("version", "fault"), [("1.8.0_402", "Java 8"), ("11.0.2", "Java 11"), ("17.0.15", None), ("21", None)]
)
def test_java_is_judged_by_its_version(bare_path, version, fault):
    script(bare_path / "java", f"echo 'openjdk version \"{version}\" 2025-04-15' >&2")
    assert system.JDK.fault() == (fault and f"{bare_path / 'java'} is {fault}")


def test_a_bad_java_home_is_named_although_path_has_java(bare_path, monkeypatch):
    script(bare_path / "java", "echo 'openjdk version \"21\"' >&2")
    monkeypatch.setenv("JAVA_HOME", "/no/such/jdk")
    assert "JAVA_HOME is /no/such/jdk" in system.JDK.fault()


def test_a_compiler_without_cpp20_is_named(bare_path):
    script(bare_path / "c++", "exit 1")
    assert "-std=c++20" in system.COMPILER.fault()


def test_a_part_is_installed_again_only_after_a_change_or_a_failure(tmp_path):
    script(tmp_path / "env" / "bin" / "pip", "")
    pins, installed = tmp_path / "pins.txt", []

    def install():
        installed.append(pins.read_text())
        if installed[-1] == "broken":
            raise BuildError("no such version")

    def prepare(text):
        pins.write_text(text)
        parts.prepare([parts.Part(name="part", install=install, inputs=[pins])], env=tmp_path / "env")

    for text in ("1", "1", "2"):
        prepare(text)
    with pytest.raises(BuildError):
        prepare("broken")
    prepare("2")
    assert installed == ["1", "2", "broken", "2"]


def test_a_part_that_is_apart_is_installed_beside_the_others_and_its_failure_counts(tmp_path):
    script(tmp_path / "bin" / "pip", "")
    both = threading.Barrier(2, timeout=60)

    def fail():
        both.wait()
        raise BuildError("no such server")

    wanted = [parts.Part(name="package", install=both.wait), parts.Part(name="server", install=fail, apart=True)]
    with pytest.raises(BuildError, match="no such server"):
        parts.prepare(wanted, env=tmp_path)
    assert os.listdir(tmp_path / "installed") == ["package"]


def test_horovod_is_compiled_once_for_each_torch(tmp_path, monkeypatch):
    compiled = []

    def compile_wheel(work):
        compiled.append(work)
        (work / "horovod.whl").write_text(str(len(compiled)))
        return work / "horovod.whl"

    def wheel_for(target):
        monkeypatch.setattr(horovod_wheel, "evaluate", lambda code: target)
        return horovod_wheel.wheel().read_text()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(horovod_wheel, "_compile", compile_wheel)
    assert [wheel_for(target) for target in ("torch-1", "torch-2", "torch-1")] == ["1", "2", "1"]


def test_a_patch_that_no_longer_applies_stops_the_build(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("project(other)")
    with pytest.raises(BuildError, match=r"CMakeLists\.txt lacks"):
        horovod_wheel.patch(tmp_path)


def test_a_missing_config_is_named_before_anything_is_installed(tmp_path):
    command = [sys.executable, ROOT / "build.py", "demo", "--config", "absent.yaml"]
    run = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": ""}, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (1, "")
    assert "absent.yaml, which is not a file" in run.stderr
