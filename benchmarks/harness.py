"""Running contenders, caching generated data, and printing tables."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tools.parts import PETASTORM_ENV
from tools.shell import BUILD, ROOT

DATA = BUILD / "bench"
MIB = 2**20


def call(target: str, **arguments: Any) -> Any:
    """Runs a function of benchmarks/contenders in a process of its own. Its output is shown only if it fails."""
    python = str(PETASTORM_ENV / "bin" / "python") if target.startswith("petastorm") else sys.executable
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYSPARK_PYTHON": python, "SPARK_LOCAL_IP": "127.0.0.1"}
    with tempfile.TemporaryDirectory() as work:
        result = Path(work, "result.json")
        command = [python, "-m", "benchmarks.contenders", target, json.dumps(arguments, default=str), str(result)]
        run = subprocess.run(command, cwd=work, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if run.returncode:
            sys.exit(f"{run.stdout}\n{target} failed with status {run.returncode}")
        return json.loads(result.read_text())


def cached(name: str, make: Callable[[Path], object], *, again: bool = False) -> Path:
    """The folder build/bench/NAME, which `make` writes unless an earlier run finished it."""
    folder, finished = DATA / name, DATA / f"{name}.finished"
    if again or not (finished.exists() and folder.exists()):
        print(f"Writing {folder.relative_to(ROOT)}", file=sys.stderr, flush=True)
        DATA.mkdir(parents=True, exist_ok=True)
        finished.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        make(folder)
        finished.touch()
    return folder


def data_files(folder: Path) -> list[Path]:
    """Without the hidden checksum files that Hadoop leaves on a local disk."""
    return [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".")]


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in data_files(folder))


def warm(*folders: Path) -> None:
    """Puts the files in the page cache, so that no contender pays for the disk."""
    for folder in folders:
        for path in data_files(folder):
            path.read_bytes()


def require_same(name: str, theirs: Any, ours: Any) -> None:
    if theirs != ours:
        sys.exit(f"{name} did not deliver what spark_ml_data did, so the rates cannot be compared:\n{theirs}\n{ours}")


def at_least(ratio: float, target: float | None) -> list[str]:
    verdict = "" if target is None else f"{target:g}x: {'met' if ratio >= target else 'MISSED'}"
    return [f"{ratio:.2f}x", verdict]


def show(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints a Markdown table."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    print(
        f"\n{title}\n",
        *("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines),
        sep="\n",
        flush=True,
    )


def show_rates(title: str, ours: dict[str, Any], peers: dict[str, tuple[dict[str, Any], float | None]]) -> None:
    """`peers` holds each peer's result, and how many times faster we mean to be."""
    rows = [["spark_ml_data", "defaults", f"{ours['rate']:,.0f}", "", ""]]
    for name, (result, target) in peers.items():
        require_same(name, result["rows"], ours["rows"])
        setting = ", ".join(f"{key}={value}" for key, value in result["setting"].items())
        rows.append([name, setting, f"{result['rate']:,.0f}", *at_least(ours["rate"] / result["rate"], target)])
    show(title, ["loader", "best setting", "rows/s", "ours against it", "target"], rows)
