"""A loss that counts only the pixels that have a label."""

import torch
from torch import Tensor
from torch.nn import functional

from training.data import Batch, Columns

# Disparity errors are in pixels, about ten times the size of a cross-entropy.
DISPARITY_WEIGHT = 0.2


def labelled(mask: Tensor, classes: int, columns: Columns) -> Tensor:
    """Where an int64 mask names a class."""
    known = mask != columns.ignore
    if (known & (mask >= classes)).any():
        highest = int(mask[known].max())
        raise ValueError(
            f"{columns.segmentation!r} holds class {highest}, but the network has {classes} classes. "
            f"Start afresh with --classes {highest + 1} or more."
        )
    return known


def _mean(losses: Tensor, counted: Tensor) -> Tensor:
    # With nothing counted this is a zero that still depends on the head. Its parameters then get a gradient on
    # every rank at every step, and no rank is missing from an allreduce.
    return (losses * counted).sum() / counted.sum().clamp(min=1)


def batch_loss(outputs: dict[str, Tensor], batch: Batch, columns: Columns) -> Tensor:
    """An absent label, an unknown pixel and the border of a padded crop all arrive as NaN or as the ignored id."""
    rows = ~batch["is_padding"]
    if (present := batch.get(f"{columns.left}_present")) is not None:
        rows = rows & present
    rows = rows[:, None, None]
    terms = []
    if columns.disparity:
        target = batch[columns.disparity]
        known = target.isfinite()
        # NaN is replaced before the loss, since a NaN times zero would still spoil the gradient.
        errors = functional.smooth_l1_loss(outputs["disparity"], target.where(known, 0), reduction="none")
        terms.append(DISPARITY_WEIGHT * _mean(errors, known & rows))
    if columns.segmentation:
        logits, target = outputs["segmentation"], batch[columns.segmentation].long()
        known = labelled(target, logits.shape[1], columns)
        terms.append(_mean(functional.cross_entropy(logits, target.where(known, 0), reduction="none"), known & rows))
    return torch.stack(terms).sum()
