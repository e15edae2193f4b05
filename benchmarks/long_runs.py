"""Caches on the device, how long a trainer waits, the cost of resuming, and the GPU path."""

from benchmarks import stereo, tabular
from benchmarks.harness import at_least, call, require_same, show, warm

MOST_WAIT = 0.02


def device_cache(repeats: int) -> None:
    """cache="device" on the CPU, against no cache and against petastorm's in-memory loader."""
    warm(stereo.table(), tabular.converted("numbers"), tabular.plain("numbers"))
    crops = {"table": stereo.table(), "batch_size": 8, "mix": "even", "crop": stereo.CROP, "repeats": repeats}
    numbers = {"table": tabular.converted("numbers"), "batch_size": 1024, "repeats": repeats}
    pairs = [
        ("stereo crops", crops, "no cache", call("our_runs.later_epochs", **crops), 3),
        (
            "40 numeric columns",
            numbers,
            "petastorm InMemBatchedDataLoader",
            call("petastorm_read.in_memory", table=tabular.plain("numbers"), rows=2_000_000, repeats=repeats),
            1,
        ),
    ]
    rows = []
    for name, options, peer, theirs, target in pairs:
        ours = call("our_runs.later_epochs", **options, cache="device")
        require_same(peer, theirs["rows"], ours["rows"])
        rates = [f"{ours['rate']:,.0f}", peer, f"{theirs['rate']:,.0f}"]
        rows.append([name, *rates, *at_least(ours["rate"] / theirs["rate"], target)])
    header = ["rows", "ours, rows/s", "peer", "its rows/s", "ours against it", "target"]
    show('Epochs after the first, with cache="device" on the CPU', header, rows)


def waiting(repeats: int) -> None:
    """The trainer's wait, when its step takes twice as long as making a batch."""
    warm(stereo.table(), tabular.converted("numbers"))
    crops = {"table": stereo.table(), "batch_size": 8, "mix": "even", "crop": stereo.CROP}
    numbers = {"table": tabular.converted("numbers"), "batch_size": 16384}
    rows = []
    for name, options in {"stereo crops": crops, "40 numeric columns, batches of 16,384": numbers}.items():
        result = call("our_runs.waiting", **options, parts=4, epochs=repeats)
        verdict = f"under {MOST_WAIT:.0%}: {'met' if result['share'] < MOST_WAIT else 'MISSED'}"
        rows.append(
            [name, f"{result['step'] * 1000:.1f}", f"{result['freeing']:.1%}", f"{result['share']:.1%}", verdict]
        )
    title = f"Waiting after the first batch, over {repeats} epochs of 4 parts"
    show(title, ["rows", "simulated step, ms", "freeing batches", "waiting", "target"], rows)


def resuming(repeats: int) -> None:
    """Time from a saved state to its first batch, early and late in a long epoch."""
    warm(tabular.converted("numbers"))
    seconds = call("our_runs.resuming", table=tabular.converted("numbers"), copies=10, repeats=3 * repeats)
    first = next(iter(seconds.values()))
    rows = [[step, f"{taken * 1000:.0f}", f"{taken / first:.2f}x"] for step, taken in seconds.items()]
    show("Resuming in an epoch of 20 million rows in 40 parts", ["at step", "ms", "against the start"], rows)


def gpu(repeats: int) -> None:
    """device="cuda" against copying each batch in the training loop. It needs a GPU."""
    rates = call("our_runs.on_gpu", table=stereo.table(), crop=stereo.CROP, repeats=repeats)
    if not rates:
        print("\nThe GPU benchmark did not run: torch sees no GPU.")
        return
    first = next(iter(rates.values()))
    rows = [[name, f"{rate:,.0f}", f"{rate / first:.2f}x"] for name, rate in rates.items()]
    show("Stereo crops into a convolution's training step", ["batches reach the GPU by", "rows/s", "ratio"], rows)
