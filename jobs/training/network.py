"""A small stereo network: shared features, a correlation volume for disparity, and a segmentation head."""

import torch
from torch import Tensor, nn
from torch.nn import functional

STRIDE = 4
WIDTH = 32


def _layer(inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1) -> nn.Module:
    # No batch norm: its statistics would make a row's result depend on its batch, and so on the number of ranks.
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation), nn.LeakyReLU(0.1))


def _scaled(images: Tensor) -> Tensor:
    """Pixels of any depth, to about -2..2."""
    white = 1.0 if images.is_floating_point() else torch.iinfo(images.dtype).max
    return images.float() * (4 / white) - 2


def _enlarged(maps: Tensor, like: Tensor) -> Tensor:
    height, width = like.shape[-2:]
    return functional.interpolate(maps, scale_factor=STRIDE, mode="bilinear")[..., :height, :width]


class StereoNet(nn.Module):
    """Has a disparity head if `max_disparity` is above 0, and a segmentation head if `classes` is."""

    def __init__(self, *, channels: int, max_disparity: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _layer(channels, WIDTH // 2, stride=2), _layer(WIDTH // 2, WIDTH, stride=2), _layer(WIDTH, WIDTH)
        )
        self.shifts = max_disparity // STRIDE + 1
        self.heads = nn.ModuleDict()
        if max_disparity:
            self.heads["disparity"] = nn.Sequential(
                _layer(self.shifts + WIDTH, WIDTH), _layer(WIDTH, WIDTH, dilation=2), nn.Conv2d(WIDTH, self.shifts, 1)
            )
        if classes:
            self.heads["segmentation"] = nn.Sequential(_layer(WIDTH, WIDTH, dilation=2), nn.Conv2d(WIDTH, classes, 1))

    def forward(self, left: Tensor, right: Tensor) -> dict[str, Tensor]:
        """From [B, C, H, W] views: `disparity` [B, H, W] in pixels, and `segmentation` logits [B, classes, H, W]."""
        features = self.features(_scaled(left))
        outputs = {}
        if "disparity" in self.heads:
            volume = self._correlate(features, self.features(_scaled(right)))
            scores = self.heads["disparity"](torch.cat([volume, features], dim=1))
            candidates = torch.arange(self.shifts, device=left.device).view(1, -1, 1, 1) * STRIDE
            expected = (scores.softmax(dim=1) * candidates).sum(dim=1, keepdim=True)
            outputs["disparity"] = _enlarged(expected, left).squeeze(1)
        if "segmentation" in self.heads:
            outputs["segmentation"] = _enlarged(self.heads["segmentation"](features), left)
        return outputs

    def _correlate(self, left: Tensor, right: Tensor) -> Tensor:
        """[B, shifts, h, w]: how alike each left pixel is to the right pixel that many columns to its left."""
        width, reach = left.shape[-1], self.shifts - 1
        left = functional.normalize(left, dim=1)
        right = functional.pad(functional.normalize(right, dim=1), (reach, 0))
        # One product of all pairs in a row is much faster than a pass per shift.
        pairs = torch.einsum("bchx,bchy->bhxy", left, right)
        columns = torch.arange(width, device=left.device)[:, None] + torch.arange(reach, -1, -1, device=left.device)
        return pairs.gather(3, columns.expand(*pairs.shape[:2], -1, -1)).permute(0, 3, 1, 2)
