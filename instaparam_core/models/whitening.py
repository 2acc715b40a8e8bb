"""Whitening of image patches, and a convolution that learns on whitened ones."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.models.fitted import FittedOnce

_RIDGE = 0.01  # of a normalised pixel's variance: no direction is stretched more than tenfold


class WhitenedConvolution(FittedOnce, nn.Conv2d):
    """A 3×3 convolution that learns its kernel in the space of whitened patches.

    Neighbouring pixels are nearly equal, so a plain kernel spends much of one pass on learning to
    subtract them. Whitening does that at once. It is fitted to the first training batch, and then fixed.
    A patch's values are in the order (row, column, channel).
    """

    whitening: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, kernel_size=3, padding=1, bias=False)
        self.register_buffer("whitening", torch.eye(self.weight[0].numel()))

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.requires_grad and torch.is_grad_enabled() and not self._is_fitted():
            self._fit(x.detach())
        taps = self.weight.movedim(1, -1)
        whitened = (taps.flatten(1) @ self.whitening).view_as(taps)
        return F.conv2d(x, whitened.movedim(-1, 1), padding=1)

    def _fit(self, x: Tensor) -> None:
        # The border is repeated, since zeros would add edges that are not in the images.
        padded = F.pad(x.cpu().double(), [1] * 4, mode="replicate")
        patches = padded.unfold(2, 3, 1).unfold(3, 3, 1).movedim(1, -1).flatten(3).flatten(0, 2)
        self.whitening.copy_(whitening_matrix(patches))
        self._mark_fitted()


def whitening_matrix(patches: Tensor) -> Tensor:
    """ZCA, for patches of shape (count, values)."""
    variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
    matrix: Tensor = axes * (variances + _RIDGE).rsqrt() @ axes.T
    return matrix
