import argparse
import os
import platform

from benchmarks import cassandra, files, inspecting, long_runs, migration, recordio, s3, stereo, tabular

BENCHMARKS = {
    "ingest": stereo.ingest,
    "crops": stereo.crops,
    "frames": stereo.frames,
    "memory": stereo.memory,
    "tabular": tabular.tabular,
    "embeddings": tabular.embeddings,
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
    "gpu": long_runs.gpu,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="build.py bench")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--list", action="store_true", help="say what each benchmark measures")
    parser.add_argument("--repeats", type=int, default=3, help="epochs to take the median of (default: 3)")
    options = parser.parse_args()
    for name in options.names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark {name!r}. Benchmarks: {', '.join(BENCHMARKS)}.")
    if options.repeats < 1:
        parser.error(f"--repeats is {options.repeats}; give 1 or more")
    if options.list:
        print(*(f"{name:12}{benchmark.__doc__}" for name, benchmark in BENCHMARKS.items()), sep="\n")
        return
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in options.names or BENCHMARKS:
        BENCHMARKS[name](options.repeats)


if __name__ == "__main__":
    main()
