"""Five stereo sources: ingest, size, crops, whole frames and memory."""

import json
from pathlib import Path

from benchmarks.frames import grow
from benchmarks.harness import MIB, at_least, cached, call, require_same, show, show_rates, size_of, warm

CROP = [256, 512]
WRITERS = {"spark_ml_data": "our_write.ingest", "petastorm": "petastorm_write.ingest"}
PREFETCH = 4
MEMORY_BASE = 128 * MIB


def sources() -> Path:
    return cached("stereo-files", grow)


def table(writer: str = "spark_ml_data") -> Path:
    return cached(f"stereo-{writer}", lambda output: call(WRITERS[writer], folder=sources(), output=output))


def ingest(repeats: int) -> None:
    """Time to write the table, and its size. One run each."""
    folder, seconds = sources(), {}
    for writer, target in WRITERS.items():

        def write(output: Path, writer: str = writer, target: str = target) -> None:
            warm(folder)
            seconds[writer] = call(target, folder=folder, output=output)["seconds"]

        cached(f"stereo-{writer}", write, again=True)
    ours, theirs = seconds.values()
    rows = [["spark_ml_data", f"{ours:.1f}", "", ""], ["petastorm", f"{theirs:.1f}", *at_least(theirs / ours, 1)]]
    show("Ingest of 600 frames, on a started Spark session", ["writer", "seconds", "ours against it", "target"], rows)

    files = size_of(folder)
    sizes = {
        "source files": files,
        "the sample files, repeated as they are": json.loads((folder / "original_bytes.json").read_text()),
        **{writer: size_of(table(writer)) for writer in WRITERS},
    }
    verdict = {"spark_ml_data": f"at most 1: {'met' if sizes['spark_ml_data'] <= files else 'MISSED'}"}
    rows = [[name, f"{size / MIB:,.0f}", f"{size / files:.2f}", verdict.get(name, "")] for name, size in sizes.items()]
    show("Size on disk", ["stored as", "MiB", "against the source files", "target"], rows)


def _compare(title: str, crop: list[int] | None, repeats: int, targets: tuple[float, float | None]) -> None:
    warm(sources(), table(), table("petastorm"))
    common = {"crop": crop, "repeats": repeats}
    # Ours runs before, between and after the peers, as a shared machine's speed drifts over their minutes.
    own = [call("our_read.stereo", table=table(), **common)]
    peers = {"torch DataLoader, OpenCV": call("torch_stereo.load", folder=sources(), **common)}
    own.append(call("our_read.stereo", table=table(), **common))
    peers["petastorm, PNG codec"] = call("petastorm_read.stereo", folder=sources(), table=table("petastorm"), **common)
    warm(table())
    own.append(call("our_read.stereo", table=table(), **common))
    ours = sorted(own, key=lambda result: result["rate"])[1]
    for name, result in peers.items():
        require_same(name, result["batch"], {key: ours["batch"].get(key) for key in result["batch"]})
    show_rates(title, ours, {name: (peers[name], target) for name, target in zip(peers, targets, strict=True)})


def crops(repeats: int) -> None:
    """Random crops of four fields, against torch's DataLoader and petastorm."""
    _compare("Random 256 x 512 crops of four fields, mixed evenly", CROP, repeats, (6, 8))


def frames(repeats: int) -> None:
    """Whole frames, against the same peers."""
    _compare("Whole frames of four fields, mixed evenly", None, repeats, (3, None))


def memory(repeats: int) -> None:
    """A rank's peak memory against its bound, at two dataset sizes and two windows. One run each."""
    rows = []
    for window in (64 * MIB, 512 * MIB):
        for copies in (1, 8):
            result = call("our_read.memory", table=table(), copies=copies, window=window, prefetch=PREFETCH, crop=CROP)
            bound = 2 * window + PREFETCH * result["batch_bytes"] + MEMORY_BASE
            sizes = [f"{size / MIB:,.0f}" for size in (copies * size_of(table()), window, result["growth"], bound)]
            rows.append([f"{result['rows']:,}", *sizes, "met" if result["growth"] <= bound else "MISSED"])
    title = (
        f"Peak resident memory above the {result['before'] / MIB:.0f} MiB of imports, in MiB. "
        f"The bound is 2 windows + {PREFETCH} batches + {MEMORY_BASE // MIB}"
    )
    show(title, ["rows", "dataset", "window", "peak", "bound", "target"], rows)
