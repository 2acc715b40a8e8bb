"""Flip, crop and cutout, drawn for each image of a batch of shape (batch, channels, height, width).

Random numbers are drawn on the images' device. Images are normalised, so the zeros that fill a border or a
hole are the mean colour.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def augment(x: Tensor, *, flip: bool = False, crop: int = 0, cutout: int = 0) -> Tensor:
    """Augments each image of a batch on its own.

    Args:
        x: Normalised images of shape (batch, channels, height, width). Features come back as they are.
        flip: Mirror half of them.
        crop: Shift each by up to this many pixels.
        cutout: Blank a square of this side in each.

    Example:
        >>> augment(torch.ones(10, 3, 32, 32), flip=True, crop=4).shape
        torch.Size([10, 3, 32, 32])
    """
    if not len(x) or x.ndim == 2:
        return x
    if flip:
        x = _flip(x)
    if crop:
        x = _crop(x, crop)
    if cutout:
        x = _cutout(x, cutout)
    return x


def _flip(x: Tensor) -> Tensor:
    mirrored = torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5
    return torch.where(mirrored, x.flip(3), x)


def _crop(x: Tensor, padding: int) -> Tensor:
    height, width = x.shape[2:]
    top, left = torch.randint(2 * padding + 1, (len(x), 2), device=x.device).unbind(dim=1)
    windows = F.pad(x, [padding] * 4).unfold(2, height, 1).unfold(3, width, 1)
    return windows[torch.arange(len(x), device=x.device), :, top, left].contiguous()


def _cutout(x: Tensor, side: int) -> Tensor:
    def covered(length: int) -> Tensor:
        centres = torch.randint(length, (len(x), 1), device=x.device)
        offset = torch.arange(length, device=x.device) - (centres - side // 2)
        return (offset >= 0) & (offset < side)

    hole = covered(x.shape[2])[:, None, :, None] & covered(x.shape[3])[:, None, None, :]
    return x.masked_fill(hole, 0.0)
