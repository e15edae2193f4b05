"""One checkpoint file that is always whole: the weights, the optimizer and the loader's position."""

import os
import pickle
from pathlib import Path
from typing import Any

import torch

VERSION = 1
NAME = "last.pt"


def save(folder: Path, state: dict[str, Any]) -> None:
    partial = folder / f"{NAME}.partial"
    with partial.open("wb") as file:
        torch.save({"version": VERSION, **state}, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(folder / NAME)


def load(folder: Path) -> dict[str, Any] | None:
    path = folder / NAME
    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
        raise refusal(folder, "it cannot be read") from error
    if not isinstance(state, dict) or state.get("version") != VERSION:
        raise refusal(folder, f"it is not a checkpoint of version {VERSION} from this job")
    return state


def refusal(folder: Path, reason: str) -> ValueError:
    return ValueError(
        f"cannot resume from {folder / NAME}: {reason.rstrip('.')}. "
        "To start afresh, remove it or give --checkpoints another folder."
    )
