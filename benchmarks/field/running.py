"""Runs a workload's contenders one after another, and keeps their results."""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.field import data, report
from benchmarks.field.entries import LIMIT, TABLE, WORKLOADS, Entry, Result
from benchmarks.harness import DATA, Failure, cached, call, environment, size_of

RESULTS = DATA / "field.json"
VERSION = 1
LONGEST = {"stereo": 12, "photos": 8, "numbers": 2.5, "embeddings": 2.5}
"""Seconds at which an epoch is cut off. Some peers take minutes over the rows of numbers."""


def saved() -> dict[str, list[Result]]:
    content = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    return content["workloads"] if content.get("version") == VERSION else {}


def contenders(*workloads: str) -> list[tuple[str, str]]:
    """The name and format of each, in the order of the tables."""
    return [
        *((entry.name, entry.format) for name in workloads for entry in WORKLOADS[name].entries),
        (LIMIT, TABLE),
    ]


def _save(workload: str, results: list[Result]) -> list[Result]:
    """Replaces the results of the same contenders, and returns all of the workload's."""
    workloads = saved()
    known = {(result["name"], result["format"]): result for result in [*workloads.get(workload, []), *results]}
    workloads[workload] = [known[key] for key in contenders(workload) if key in known]
    RESULTS.write_text(json.dumps({"version": VERSION, "workloads": workloads}, indent=1))
    return workloads[workload]


def _task(workload: str, layout: str) -> dict[str, str]:
    return {"workload": workload, "source": str(data.source(WORKLOADS[workload].dataset)), "layout": layout}


def _reference(workload: str) -> Path:
    """The digests of the source files' rows, as read by code that shares nothing with ours."""
    dataset = WORKLOADS[workload].dataset
    loader, setting = ("torch_loader.files", {"workers": 2})
    if dataset in data.ROW_BYTES:
        loader, setting = "tabular_rows.bare_loop", {"threads": True}
    arguments = {"loader": loader, "task": _task(workload, ""), "data": data.source(dataset), "setting": setting}
    return cached(f"digests-{workload}", lambda output: call("measuring.reference", **arguments, output=output))


def _measure(workload: str, entry: Entry, seconds: float, tune: bool, whole: bool) -> Result:
    dataset, reference = WORKLOADS[workload].dataset, _reference(workload)
    result = {"name": entry.name, "format": entry.format, "role": entry.role, "shuffles": entry.shuffles}
    began = time.perf_counter()
    try:
        folder = data.stored(dataset, entry.store, entry.layout)
        result |= {"size": size_of(folder), "source_size": size_of(data.source(dataset))} | call(
            "measuring.run",
            env=environment(entry.loader),
            timeout=None if whole else 600 if tune else 300,
            loader=entry.loader,
            task=_task(workload, entry.layout),
            data=folder,
            settings=entry.settings if tune else entry.settings[:1],
            reference=reference,
            seconds=seconds,
            longest=None if whole else LONGEST[dataset],
        )
    except Failure as failure:
        if entry.role == "ours":
            raise
        print(failure, file=sys.stderr)
        result["failure"] = str(failure).splitlines()[-1]
    print(f"{workload}: {entry.name} ({entry.format}) took {time.perf_counter() - began:.0f} s", file=sys.stderr)
    return result


def chosen(name: str, format: str, only: Sequence[str]) -> bool:
    return not only or any(part.lower() in f"{name} ({format})".lower() for part in only)


def compare(workload: str, repeats: int, *, only: Sequence[str] = (), tune: bool = False, whole: bool = False) -> None:
    began, dataset = time.time(), WORKLOADS[workload].dataset
    ours, *others = WORKLOADS[workload].entries
    others = [entry for entry in others if chosen(entry.name, entry.format, only)]
    own_turn = [ours] * chosen(ours.name, ours.format, only)
    # A shared machine's speed drifts over the peers' minutes, so ours runs before, between and after them.
    half = len(others) // 2
    turns = [*own_turn, *others[:half], *own_turn, *others[half:], *own_turn] if half else [*own_turn, *others]
    results = []
    for entry in turns:
        results.append(_measure(workload, entry, repeats * 2 / 3, tune, whole) | {"time": time.time()})
    if own := sorted((one for one in results if one["format"] == ours.format), key=lambda one: one["warm"]["rate"]):
        results.append(own[len(own) // 2])
    if chosen(LIMIT, ours.format, only):
        table = data.stored(dataset, ours.store, ours.layout)
        limit = call("limits.bare_decode", workload=workload, data=table, seconds=repeats)
        results.append({"name": LIMIT, "format": ours.format, "role": "yardstick", "warm": limit, "time": time.time()})
    report.show_workload(workload, _save(workload, results), since=began)
