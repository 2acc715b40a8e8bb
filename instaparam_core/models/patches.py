"""Features that need no training: pooled responses to whitened patches (after Coates, Lee and Ng, 2011)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from instaparam_core.models.blocks import Backbone, ImageShape
from instaparam_core.models.fitted import FittedOnce
from instaparam_core.models.whitening import whitening_matrix

_SIDE = 4
_CELLS = 3
_THRESHOLD = 0.5  # whitened responses have a variance near 1
_CONTRAST_FLOOR = 0.05  # of a normalised pixel's variance, so that a flat patch is not blown up into noise
_BLANK = 1e-6
_PIXELS_AT_ONCE = 1024  # their responses fit a core's cache
_PIXELS_AT_ONCE_ON_A_GPU = 2**16


class PatchFeatures(FittedOnce):
    """Each filter's positive and negative responses, pooled over a 3×3 grid, under a square root.

    The filters are patches of the first training batch, and are then fixed. Under `mirrored`, an image and
    its mirror image get the same features.
    """

    filters: Tensor
    pooling: Tensor

    def __init__(self, shape: ImageShape, filters: int, *, mirrored: bool) -> None:
        super().__init__()
        channels, rows, columns = shape
        self._mirrored = mirrored
        height, width = (min(_SIDE, side, max(2, (side + 1) // 2)) for side in (rows, columns))
        self.register_buffer("filters", torch.zeros(filters, channels, height, width))
        pooling = torch.kron(_windows(rows - height + 1), _windows(columns - width + 1))
        self.register_buffer("pooling", pooling, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_grad_enabled() and not self._is_fitted():
            self._fit(x.detach())
        # Mirroring the filters, and afterwards the grid, is the same as mirroring the image.
        bank = torch.cat([self.filters, self.filters.flip(3)]) if self._mirrored else self.filters
        some = max(1, (_PIXELS_AT_ONCE if x.is_cpu else _PIXELS_AT_ONCE_ON_A_GPU) // self.pooling.shape[1])
        pooled = torch.cat([self._pooled(images, bank.flatten(1)) for images in x.split(some)])
        if self._mirrored:
            plain, mirror = pooled.chunk(2, dim=-1)
            pooled = (plain + mirror.flip(3)) / 2
        return pooled.flatten(1).clamp(min=0).sqrt()

    def _patches(self, x: Tensor) -> Tensor:
        """Of shape (images × places, values), each with its own brightness and contrast taken out."""
        _, channels, height, width = self.filters.shape
        windows = x.unfold(2, height, 1).unfold(3, width, 1).movedim(1, 3)
        size = (channels * height * width,)
        return F.layer_norm(windows.reshape(-1, *size), size, eps=_CONTRAST_FLOOR)

    def _pooled(self, x: Tensor, bank: Tensor) -> Tensor:
        """Of shape (images, signs, cells, cells, filters)."""
        responses = F.linear(self._patches(x), bank).view(len(x), -1, len(bank))
        responses = F.softshrink(responses, _THRESHOLD)
        signed = self.pooling @ responses
        size = self.pooling @ responses.abs_()
        by_sign = torch.stack([size + signed, size - signed], dim=1) / 2
        return by_sign.view(len(x), 2, _CELLS, _CELLS, len(bank))

    def _fit(self, x: Tensor) -> None:
        patches = self._patches(x.cpu().double())
        patches = patches[patches.norm(dim=1) > _BLANK]  # or a plain background would be most of the filters
        if len(patches) < 2:
            return
        patches = patches - patches.mean(dim=0)
        whitening = whitening_matrix(patches)
        drawn = patches[torch.randint(len(patches), (len(self.filters),))]
        self.filters.copy_((F.normalize(drawn @ whitening) @ whitening).view_as(self.filters))
        self._mark_fitted()


def _windows(places: int) -> Tensor:
    """Of shape (cells, places): averages over windows that are half of a side long, and overlap by half."""
    step = places // (_CELLS + 1)
    length = places - step * (_CELLS - 1)
    offsets = torch.arange(places) - step * torch.arange(_CELLS)[:, None]
    return ((offsets >= 0) & (offsets < length)) / length


def backbone(shape: ImageShape, filters: int, *, mirrored: bool = False) -> Backbone:
    return PatchFeatures(shape, filters, mirrored=mirrored), 2 * _CELLS**2 * filters
