"""Validation on whole frames, per source, with the same result on any number of ranks."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from training.data import Batch, Columns
from training.loss import labelled
from training.ranks import Ranks

# Totals are integers, which add up alike in any order. So a frame's summed error is kept in these parts of a pixel.
ERROR_UNITS = 1024
BAD_PIXELS = 3
ROWS, PIXELS, ERROR, BAD, CLASS_COUNTS = range(5)


def _row_totals(model: nn.Module, row: Batch, columns: Columns, classes: int) -> Tensor:
    """The four totals above, then the pixels per class that are correct, labelled and predicted."""
    totals = torch.zeros(CLASS_COUNTS + 3 * classes, dtype=torch.int64)
    totals[ROWS] = 1
    left, right = row[columns.left], row[columns.right]
    outputs = model(left[None], (torch.zeros_like(left) if right is None else right)[None])
    if columns.disparity and (target := row[columns.disparity]) is not None:
        errors = (outputs["disparity"][0] - target)[target.isfinite()].abs().cpu()
        totals[PIXELS] = errors.numel()
        totals[ERROR] = (errors.double().sum() * ERROR_UNITS).round()
        totals[BAD] = (errors > BAD_PIXELS).sum()
    if columns.segmentation and (mask := row[columns.segmentation]) is not None:
        mask = mask.long()
        known = labelled(mask, classes, columns)
        truth, guess = mask[known], outputs["segmentation"][0].argmax(dim=0)[known]
        counts = [ids.bincount(minlength=classes) for ids in (truth[truth == guess], truth, guess)]
        totals[CLASS_COUNTS:] = torch.cat(counts).cpu()
    return totals


def _metrics(totals: Tensor) -> dict[str, Any]:
    rows, pixels, error, bad = totals[:CLASS_COUNTS].tolist()
    correct, truth, guess = totals[CLASS_COUNTS:].double().view(3, (len(totals) - CLASS_COUNTS) // 3)
    return {
        "rows": rows,
        "end_point_error": error / ERROR_UNITS / pixels if pixels else None,
        "bad_3px": bad / pixels if pixels else None,
        "mean_iou": (correct / (truth + guess - correct)).nanmean().item() if truth.any() else None,
    }


@torch.no_grad()
def validate(
    model: nn.Module, batches: Iterable[Batch], columns: Columns, *, sources: Sequence[str], classes: int, ranks: Ranks
) -> dict[str, dict[str, Any]]:
    """Metrics by source. Each row goes through the network alone, at its own size."""
    totals = torch.zeros(len(sources), CLASS_COUNTS + 3 * classes, dtype=torch.int64)
    for batch in batches:
        present = batch.get(f"{columns.left}_present")
        for index, source in enumerate(columns.sources_of(batch)):
            if not batch["is_padding"][index] and (present is None or present[index]):
                row = {name: batch[name][index] for name in columns.names}
                totals[sources.index(source)] += _row_totals(model, row, columns, classes)
    return {source: _metrics(total) for source, total in zip(sources, ranks.sum(totals), strict=True)}
