"""Running contenders, caching generated data, and printing tables."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tools.peers import interpreter
from tools.shell import BUILD, ROOT, BuildError

DATA = BUILD / "bench"
MIB = 2**20
# No contender may reach past this machine.
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "HF_HUB_OFFLINE": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this makes Ray's own address the loopback one.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # Or its workers would give way to all else that runs.
    "SPARK_LOCAL_IP": "127.0.0.1",
    "USE_TF": "0",  # Hugging Face's libraries would import the TensorFlow that they find beside the borrowed torch.
}


class Failure(Exception):
    """A contender could not be installed, or did not finish. Its last line says why."""


def call(target: str, *, env: str | None = None, timeout: float | None = None, **arguments: Any) -> Any:
    """Runs a function of benchmarks/contenders in a process of its own. Its output is shown only if it fails.

    A module's first word names its environment, unless `env` does.
    """
    try:
        python = str(interpreter(env or environment(target)))
    except BuildError as error:
        raise Failure(f"not installed: {error}") from error
    variables = os.environ | QUIET | {"PYTHONPATH": str(ROOT), "PYSPARK_PYTHON": python}
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryFile("w+", errors="replace") as log:
        result = Path(work, "result.json")
        command = [python, "-m", "benchmarks.contenders", target, json.dumps(arguments, default=str), str(result)]
        process = subprocess.Popen(command, cwd=work, env=variables, stdout=log, stderr=log, process_group=0)
        try:
            ending = f"it ended with status {process.wait(timeout)}"
        except subprocess.TimeoutExpired:
            ending = f"it was stopped after {timeout:g} s"
        finally:
            with contextlib.suppress(ProcessLookupError):  # Workers left behind would slow the next contender.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        outcome = json.loads(result.read_text()) if result.exists() else {"error": ending}
        if "error" in outcome:
            log.seek(0)
            raise Failure(f"{log.read()}\n{target} failed:\n{outcome['error']}")
        return outcome["value"]


def environment(target: str) -> str:
    return re.split(r"[_.]", target)[0]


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


def at_most(value: float, limit: float, unit: str) -> str:
    return f"{limit:g}{unit}: {'met' if value <= limit else 'MISSED'}"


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
