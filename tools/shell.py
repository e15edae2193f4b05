"""Running programs, and the folders that the build works in."""

import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
BIN = VENV / "bin"
PYTHON = BIN / "python"
BUILD = ROOT / "build"
LOOPBACK = {"SPARK_LOCAL_IP": "127.0.0.1"}


class BuildError(Exception):
    """A failure whose message is all that the user needs."""


def say(text: str) -> None:
    print(f"==> {text}", flush=True)


def activated(**extra: str) -> dict[str, str]:
    """This process's variables, as they would be with .venv/ activated."""
    path = os.pathsep.join([str(BIN), os.environ.get("PATH", os.defpath)])
    return {**os.environ, "PATH": path, "VIRTUAL_ENV": str(VENV), **extra}


def run(*command: str | Path, cwd: Path = ROOT, env: Mapping[str, str] | None = None) -> None:
    status = subprocess.run(command, cwd=cwd, env=activated(**env or {})).returncode
    if status:
        raise BuildError(f"`{shlex.join(map(str, command))}` failed with status {status}. Its output is above.")


def evaluate(code: str, python: Path = PYTHON) -> str:
    """What `code` prints in an environment's interpreter."""
    return subprocess.run([python, "-c", code], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def user_cache() -> Path:
    """Where slow work is kept, for all of a user's clones."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spark-ml-data"
