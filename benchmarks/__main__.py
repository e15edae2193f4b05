import argparse
import os
import platform
import sys

from benchmarks import (
    cassandra,
    files,
    inspecting,
    long_runs,
    long_table,
    migration,
    recordio,
    s3,
    scale,
    sizing,
    stereo,
    tabular,
)
from benchmarks.field import chart, running
from benchmarks.field.entries import WORKLOADS
from benchmarks.harness import Failure
from tools.shell import ROOT

BENCHMARKS = {
    "ingest": stereo.ingest,
    "memory": stereo.memory,
    "delta": tabular.delta,
    "s3": s3.latency,
    "device": long_runs.device_cache,
    "waiting": long_runs.waiting,
    "resuming": long_runs.resuming,
    "jpeg": files.jpeg,
    "npy": files.npy,
    "inspect": inspecting.inspect,
    "cassandra": cassandra.latency,
    "recordio": recordio.records,
    "petastorm-png": migration.png,
    "petastorm-converter": migration.converter,
    "scale": scale.scale,
    "opening": long_table.opening,
    "gil": long_table.gil,
    "planning": scale.planning,
    "sizing": sizing.costs,
    "gpu": long_runs.gpu,
}
FIELD = ["ingest", *WORKLOADS]
CHART = ROOT / "docs" / "comparison.svg"
NAMES = {
    "field": f"The comparison with other loaders: {', '.join(FIELD)}.",
    **{name: f"{workload.title}." for name, workload in WORKLOADS.items()},
    "chart": f"Draws the field's last results in {CHART.relative_to(ROOT)}. It runs only when named.",
    **{name: benchmark.__doc__ for name, benchmark in BENCHMARKS.items()},
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="build.py bench")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--list", action="store_true", help="say what each benchmark measures")
    parser.add_argument("--repeats", type=int, default=3, help="how long to repeat epochs for a median (default: 3)")
    field = parser.add_argument_group("the field")
    field.add_argument(
        "--only",
        type=lambda text: text.split(","),
        default=[],
        metavar="TEXT,TEXT",
        help="run those whose name or format holds one of these, and keep the others' last results",
    )
    field.add_argument("--tune", action="store_true", help="try each peer's settings, and use the fastest")
    field.add_argument("--whole", action="store_true", help="cut off no slow epoch, and check every row's content")
    options = parser.parse_intermixed_args()
    for name in options.names:
        if name not in NAMES:
            parser.error(f"there is no benchmark {name!r}. Benchmarks: {', '.join(NAMES)}.")
    for text in options.only:
        if not any(running.chosen(name, format, [text]) for name, format in running.contenders(*WORKLOADS)):
            loaders = ", ".join(dict.fromkeys(name for name, _ in running.contenders(*WORKLOADS)))
            parser.error(f"--only names {text!r}, which is in no loader's name or format. Loaders: {loaders}.")
    if options.repeats < 1:
        parser.error(f"--repeats is {options.repeats}; give 1 or more")
    if options.list:
        print(*(f"{name:21}{text}" for name, text in NAMES.items()), sep="\n")
        return
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    names = [
        part for name in options.names or ["field", *BENCHMARKS] for part in (FIELD if name == "field" else [name])
    ]
    for name in dict.fromkeys(names):
        if name in WORKLOADS:
            running.compare(name, options.repeats, only=options.only, tune=options.tune, whole=options.whole)
        elif name != "chart":
            BENCHMARKS[name](options.repeats)
        elif results := running.saved():
            CHART.write_text(chart.svg(results))
        else:
            sys.exit("There are no results to draw. Run `python build.py bench field` first.")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
