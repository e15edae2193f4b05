"""This package's loader over several epochs."""

import itertools
import statistics
import time
from typing import Any

import torch

import spark_ml_data as smd
from benchmarks.contenders.timing import after_first_epoch


def later_epochs(table: str, repeats: int, **options: Any) -> dict[str, Any]:
    with smd.open_dataset(table).dataloader(**options) as loader:
        return after_first_epoch(lambda: loader, key="id", repeats=repeats)


def waiting(table: str, epochs: int, **options: Any) -> dict[str, float]:
    """The step sleeps, as a trainer does while its GPU works."""
    converter = smd.open_dataset(table)
    with converter.dataloader(**options) as loader:
        step = 2 * options["batch_size"] / after_first_epoch(lambda: loader, key="id", repeats=3)["rate"]
    with converter.dataloader(**options) as loader:
        batches = itertools.chain.from_iterable([loader] * epochs)
        batch = next(batches)
        began, waited, freeing = time.perf_counter(), 0.0, 0.0
        while batch:
            time.sleep(step)
            asked = time.perf_counter()
            following = next(batches, {})
            got = time.perf_counter()
            batch = following
            waited, freeing = waited + got - asked, freeing + time.perf_counter() - got
        seconds = time.perf_counter() - began
        return {"step": step, "share": waited / seconds, "freeing": freeing / seconds}


def resuming(table: str, copies: int, repeats: int) -> dict[str, float]:
    converter = smd.union([smd.open_dataset(table)] * copies)
    options = {"batch_size": 1024, "parts": 4 * copies}
    with converter.dataloader(**options) as loader:
        wanted = (1, len(loader) // 2 + 100, len(loader) - 10)
        states = {step: loader.state_dict() for step, _ in enumerate(loader, 1) if step in wanted}

    def resume(state: dict[str, Any]) -> float:
        began = time.perf_counter()
        with converter.dataloader(**options) as loader:
            loader.load_state_dict(state)
            next(iter(loader))
            return time.perf_counter() - began

    rounds = [[resume(state) for state in states.values()] for _ in range(repeats)]
    return {f"{step:,}": statistics.median(run[at] for run in rounds) for at, step in enumerate(states)}


def on_gpu(table: str, crop: list[int], repeats: int) -> dict[str, float]:
    if not torch.cuda.is_available():
        return {}
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 3), torch.nn.Conv2d(32, 32, 3)).cuda()

    def rate(**options: Any) -> float:
        def trained() -> Any:
            for batch in loader:
                moved = {key: value.cuda() if torch.is_tensor(value) else value for key, value in batch.items()}
                network(moved["left"].float()).mean().backward()
                yield moved
            torch.cuda.synchronize()

        with smd.open_dataset(table).dataloader(8, mix="even", crop=crop, **options) as loader:
            return after_first_epoch(trained, key="id", repeats=repeats)["rate"]

    return {
        ".cuda() in the loop": rate(),
        'device="cuda"': rate(device="cuda"),
        'device="cuda", cache="device"': rate(device="cuda", cache="device"),
    }
