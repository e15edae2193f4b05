"""The archive for `spark-submit --archives`: the package, its dependencies, and a `python` that finds them."""

import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools.parts import CONSTRAINTS
from tools.shell import PYTHON, run

_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
# A virtual environment would name its interpreter by the path that it has on this machine.
_LAUNCHER = f"""#!/bin/sh
if ! command -v {_PYTHON} > /dev/null; then
    echo "this archive of spark-ml-data needs {_PYTHON} on PATH. Install it, or build with this node's Python." >&2
    exit 127
fi
PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}$(cd "$(dirname "$0")" && pwd)/packages" exec {_PYTHON} "$@"
"""


def build(wheel: Path, extras: Sequence[str] = ()) -> Path:
    """Writes it beside the wheel. Spark brings its own pyspark, whose workers import pandas."""
    name = "-".join(wheel.name.split("-")[:2])
    archive = wheel.with_name(f"{name}-executors-{_PYTHON}-{sysconfig.get_platform()}.tar.gz")
    with tempfile.TemporaryDirectory() as work:
        folder = Path(work)
        options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--no-warn-conflicts"]
        wanted = [f"{wheel}[{','.join(extras)}]" if extras else str(wheel), "pandas"]
        run(PYTHON, "-m", "pip", "install", *options, "-c", CONSTRAINTS, "--target", folder / "packages", *wanted)
        (folder / "python").write_text(_LAUNCHER)
        (folder / "python").chmod(0o755)
        with tarfile.open(archive, "w:gz", compresslevel=1) as packed:
            for member in ("python", "packages"):
                packed.add(folder / member, member, filter=_for_any_node)
    return archive


def _for_any_node(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    # The scripts name this machine's Python.
    if member.name == "packages/bin":
        return None
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    member.mode |= 0o555 if member.isdir() else 0o444
    return member
