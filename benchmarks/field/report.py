"""A workload's results and targets, as tables."""

from benchmarks.field.entries import LIMIT, WORKLOADS, Result, Setting, Target
from benchmarks.harness import MIB, at_least, show

HEADER = [
    "loader",
    "format",
    "rows/s",
    "cold",
    "CPU µs a row",
    "cold",
    "first batch, s",
    "cold",
    "peak MiB",
    "not files",
    "disk MiB",
]


def _setting(setting: Setting) -> str:
    return ", ".join(f"{key}={value}" for key, value in setting.items()) or "defaults"


def _rate(figures: dict[str, float]) -> str:
    return f"{figures['rate']:,.0f}{'' if figures.get('whole', True) else '*'}"


def _cpu(figures: dict[str, float]) -> str:
    microseconds = figures["cpu"] * 1e6
    return f"{microseconds:,.0f}" if microseconds >= 100 else f"{microseconds:.3g}"


def _cells(result: Result) -> list[str]:
    if result["name"] == LIMIT:
        return [_rate(result["warm"]), "", _cpu(result["warm"]), *[""] * 6]
    columns = (_rate, _cpu, lambda figures: f"{figures['first']:.2f}")
    times = [
        column(result[cache]) if result[cache] else "not evicted" for column in columns for cache in ("warm", "cold")
    ]
    sizes = [f"{result[name] / MIB:,.0f}" for name in ("memory", "private_memory", "size")]
    return [*times, *sizes[:2], f"{sizes[2]} ({result['size'] / result['source_size']:.2f}x)"]


def verdict(target: Target, results: list[Result]) -> list[str]:
    ran = [result for result in results if "failure" not in result]
    ours = next((result for result in ran if (result["role"], result["format"]) == ("ours", target.ours)), None)
    best = max(filter(target.among, ran), key=lambda result: result["warm"]["rate"], default=None)
    if not (ours and best):
        return [target.against, "", "", f"{target.ratio:g}x: not measured"]
    ratio = ours["warm"]["rate"] / best["warm"]["rate"]
    which = "" if target.against.startswith(best["name"]) else f"{best['name']} ({best['format']})"
    return [target.against, which, *at_least(ratio, target.ratio)]


def show_workload(workload: str, results: list[Result], since: float = 0) -> None:
    """Results from before `since` are marked, as their ratios are not of one run."""
    ran = [result for result in results if "failure" not in result]
    rows = [[one["name"] + " (earlier run)" * (one["time"] < since), one["format"], *_cells(one)] for one in ran]
    show(WORKLOADS[workload].title, HEADER, rows)
    if any("*" in cell for row in rows for cell in row):
        print("\n\\* The epoch was cut off, and the rate leaves out the wait for the first batch.")
    for result in results:
        if "failure" in result:
            print(f"\n{result['name']} ({result['format']}) did not run: {result['failure']}")

    loaders = [result for result in ran if result["name"] != LIMIT]
    rows = [
        [
            one["name"],
            one["format"],
            _setting(one["setting"]),
            one["shuffles"],
            f"{one['checked']:,} of {one['rows']:,}",
        ]
        for one in loaders
    ]
    if rows:
        show("How each ran", ["loader", "format", "setting", "shuffles", "rows equal to the source's"], rows)
    if rows := [
        [one["name"], one["format"], _setting(trial["setting"]), _rate(trial), _cpu(trial)]
        for one in loaders
        for trial in one["trials"]
        if one["time"] >= since
    ]:
        show("Trials", ["loader", "format", "setting", "rows/s", "CPU µs a row"], rows)
    verdicts = [verdict(target, results) for target in WORKLOADS[workload].targets]
    show("Targets, with a warm page cache", ["ours against", "which is", "ratio", "target"], verdicts)
