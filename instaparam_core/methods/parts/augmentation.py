"""Augmentations, drawn for each image of a batch of shape (batch, channels, height, width).

Random numbers are drawn on the images' device. Images are normalised, so the zeros that fill a border or a
hole are the mean colour.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from instaparam_core.stream_info import StreamInfo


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
    if not len(x) or x.ndim != 4:
        return x
    if flip:
        x = _flip(x)
    if crop:
        x = _crop(x, crop)
    if cutout:
        x = _cutout(x, cutout)
    return x


def strong_augment(
    x: Tensor, stream_info: StreamInfo, min_area: float = 0.2, *, jitter: bool = True
) -> Tensor:
    """Zooms into each image, changes the colours of 80% and makes 20% grey, as contrastive methods do.

    Brightness, contrast and saturation change by up to 40%, and the hue by up to a tenth of a turn. It does
    not mirror, which is `augment`'s part.

    Args:
        x: Normalised images of shape (batch, channels, height, width). Features come back as they are.
        stream_info: The learner's, which tells how they were normalised.
        min_area: The least share of an image that the zoom keeps. At 1 there is no zoom.
        jitter: False leaves the colours alone, except in the images that it makes grey.

    Example:
        >>> sizes = {"classes_per_task": (2,), "batches_per_task": (1,), "task_known": True}
        >>> strong_augment(torch.rand(10, 3, 8, 8), StreamInfo(image_shape=(3, 8, 8), **sizes)).shape
        torch.Size([10, 3, 8, 8])
    """
    if not len(x) or x.ndim != 4:
        return x
    pixels = stream_info.pixels(_zoom(x, min_area) if min_area < 1 else x)
    if jitter:
        pixels = torch.where(_drawn(x, 0, 1) < 0.8, _jitter(pixels), pixels)
    return stream_info.normalised(torch.where(_drawn(x, 0, 1) < 0.2, _grey(pixels), pixels))


def cutmix(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Pastes one rectangle into each image from the image before it (Yun et al., 2019).

    Args:
        x, y: Images of shape (batch, channels, height, width) in a random order, and their labels.

    Returns:
        The mixed images, the labels of the pasted parts, and the share of an image that those cover.

    Example:
        >>> cutmix(torch.zeros(3, 1, 8, 8), torch.arange(3))[1].tolist()
        [2, 0, 1]
    """
    area, *centres = torch.rand(3, device=x.device)
    rows, columns = (
        ((torch.arange(side, device=x.device) + 0.5) / side - centre).abs() < area.sqrt() / 2
        for side, centre in zip(x.shape[2:], centres, strict=True)
    )
    pasted = rows[:, None] & columns
    return torch.where(pasted, x.roll(1, 0), x), y.roll(1, 0), pasted.to(x).mean()


def _drawn(x: Tensor, low: float, high: float) -> Tensor:
    """A uniform number for each image."""
    return low + (high - low) * torch.rand(len(x), 1, 1, 1, dtype=x.dtype, device=x.device)


def _zoom(x: Tensor, min_area: float) -> Tensor:
    """A window whose sides are within 3:4 of the image's shape, scaled up to the whole."""
    area, stretch = _drawn(x, min_area, 1), _drawn(x, math.log(3 / 4), math.log(4 / 3)).exp()

    def places(pixels: int, share: Tensor) -> Tensor:
        """Of the window's pixels along one side, where the image runs from -1 to 1."""
        share = share.sqrt().clamp(max=1)
        whole = (2 * torch.arange(pixels, dtype=x.dtype, device=x.device) + 1) / pixels - 1
        return (share * whole + (1 - share) * _drawn(x, -1, 1))[:, 0]

    columns, rows = places(x.shape[3], area * stretch), places(x.shape[2], area / stretch).mT
    grid = torch.stack(torch.broadcast_tensors(columns, rows), dim=3)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


def _jitter(pixels: Tensor) -> Tensor:
    pixels = (pixels * _drawn(pixels, 0.6, 1.4)).clamp(0, 1)
    pixels = (
        _grey(pixels).mean(dim=(1, 2, 3), keepdim=True).lerp(pixels, _drawn(pixels, 0.6, 1.4)).clamp(0, 1)
    )
    if pixels.shape[1] != 3:
        return pixels
    pixels = _grey(pixels).lerp(pixels, _drawn(pixels, 0.6, 1.4))
    # A change of hue is a rotation about the axis of the greys.
    angle, level = 2 * math.pi * _drawn(pixels, -0.1, 0.1), pixels.mean(dim=1, keepdim=True)
    across = (pixels.roll(1, 1) - pixels.roll(-1, 1)) / math.sqrt(3)
    return (level + (pixels - level) * angle.cos() + across * angle.sin()).clamp(0, 1)


def _grey(pixels: Tensor) -> Tensor:
    """Only images of three channels are taken to have colours."""
    if pixels.shape[1] != 3:
        return pixels
    red, green, blue = pixels.split(1, dim=1)
    grey: Tensor = 0.299 * red + 0.587 * green + 0.114 * blue
    return grey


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
