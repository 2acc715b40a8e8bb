"""A first convolution that sees decorrelated patches."""

import torch
import torch.nn.functional as F
from torch import Tensor

from instaparam_core.models.convolution import Convolution, convolve

_RIDGE = 0.01  # of a normalised pixel's variance: no direction is stretched more than tenfold


class WhitenedConvolution(Convolution):
    """Learns its kernel in the space of whitened patches.

    Neighbouring pixels are nearly equal, so a plain kernel spends much of one pass on learning to
    subtract them. Whitening does that at once. It is fitted to the first training batch, and then fixed.
    """

    whitening: Tensor
    fitted: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.register_buffer("whitening", torch.eye(self.kernel[0].numel()))
        self.register_buffer("fitted", torch.tensor(False))

    def forward(self, x: Tensor) -> Tensor:
        if self.kernel.requires_grad and torch.is_grad_enabled() and not self.fitted:
            self._fit(x.detach())
        kernel = (self.kernel.flatten(1) @ self.whitening).view_as(self.kernel)
        return convolve(x, kernel, self.stride, self.groups)

    def _fit(self, x: Tensor) -> None:
        size = self.kernel.shape[1]
        # The border is repeated, since zeros would add edges that are not in the images.
        padded = F.pad(x.cpu().double(), [size // 2] * 4, mode="replicate")
        windows = padded.permute(0, 2, 3, 1).unfold(1, size, 1).unfold(2, size, 1)
        patches = windows.movedim(3, -1).reshape(-1, len(self.whitening))
        variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
        self.whitening.copy_(axes * (variances + _RIDGE).rsqrt() @ axes.T)
        self.fitted.fill_(True)
