"""What rank 0 prints and logs."""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

TERMINAL_SECONDS = 0.2
LOG_SECONDS = 10


class Progress:
    """An epoch's progress on stderr: one line that changes on a terminal, and a line now and then in a log."""

    def __init__(self, title: str, steps: int, *, shown: bool) -> None:
        self._title, self._steps, self._shown = title, steps, shown
        self._terminal = sys.stderr.isatty()
        self._first: tuple[int, float] | None = None
        self._due = 0.0

    def show(self, step: int, loss: Tensor) -> None:
        """Reads `loss` only for a line that is due, since that waits for the GPU."""
        now = time.monotonic()
        if not self._shown or now < self._due:
            return
        self._due = now + (TERMINAL_SECONDS if self._terminal else LOG_SECONDS)
        first_step, began = self._first = self._first or (step, now)
        line = f"{self._title}: step {step:,} of {self._steps:,}, loss {loss.item():.4f}"
        if step > first_step:
            line += f", about {(now - began) / (step - first_step) * (self._steps - step):,.0f} s left"
        print(f"\r{line}\x1b[K" if self._terminal else f"{line}\n", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._shown and self._terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [["-" if v is None else f"{v:.3f}" if isinstance(v, float) else str(v) for v in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  " + "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells)


def drawn_table(sources: Sequence[str], drawn: Sequence[Sequence[int]]) -> str:
    return table([["rows drawn", *sources], *([f"rank {rank}", *counts] for rank, counts in enumerate(drawn))])


def validation_table(metrics: dict[str, dict[str, Any]]) -> str:
    header = ["validation", "rows", "error (px)", "over 3 px", "mean IoU"]
    return table([header, *([source, *values.values()] for source, values in metrics.items())])


def log(folder: Path, record: dict[str, Any]) -> None:
    with (folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps(record) + "\n")
