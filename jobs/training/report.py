"""What rank 0 prints and logs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any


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
