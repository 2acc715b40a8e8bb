"""Shows the same images in several domains: turned by an angle, or with their pixels in another order."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import torch
import torch.nn.functional as F

from instaparam_core.config import MAX_TASKS, DataConfig, Kind
from instaparam_core.data.dataset import Dataset, Images
from instaparam_core.errors import InputError
from instaparam_core.scenarios.splits import Indices


def domains_of(config: DataConfig, dataset: Dataset) -> Callable[[Images, Indices], Images]:
    """A function from stored images, and the domain of each, to those images as their domains show them."""
    if config.scenario == "permuted":
        return partial(permuted, dataset.kind)
    if config.scenario != "rotated":
        return lambda images, _: images
    if not dataset.has_images:
        raise InputError("data.scenario: rotated needs images, and this data is features. Try permuted.")
    own = dataset.normalisation
    darkest = own.black if own else [min(float(dataset.x_train[:100].min()), 0.0)]
    black = torch.tensor(darkest, dtype=torch.float32).view(-1, 1, 1)
    return partial(_rotated, config.degrees_per_task or 180 / config.tasks, black)


def permuted(kind: Kind, images: Images, domains: Indices) -> Images:
    """A pixel's channels stay together."""
    if not len(images):
        return images
    pixels = images.reshape(len(images), -1, images.shape[3] if kind == "images" else 1)
    orders = np.stack([_permutation(domain, pixels.shape[1]) for domain in domains.tolist()])
    return pixels[np.arange(len(images))[:, None], orders].reshape(images.shape)


@lru_cache(MAX_TASKS)
def _permutation(domain: int, size: int) -> Indices:
    return np.random.RandomState([4, domain]).permutation(size)


def _rotated(degrees: float, black: torch.Tensor, images: Images, domains: Indices) -> Images:
    """Anticlockwise about the centre, and bilinear. The corners that come into view are black."""
    if not domains.any():
        return images
    x = torch.from_numpy(images.astype(np.float32)).permute(0, 3, 1, 2) - black
    angles, aspect = np.radians(degrees * domains), x.shape[2] / x.shape[3]
    cos, sin, zero = np.cos(angles), np.sin(angles), np.zeros_like(angles)
    turns = np.stack([cos, -sin * aspect, zero, sin / aspect, cos, zero], axis=1).astype(np.float32)
    grid = F.affine_grid(torch.from_numpy(turns).view(-1, 2, 3), list(x.shape), align_corners=False)
    turned = (F.grid_sample(x, grid, align_corners=False) + black).permute(0, 2, 3, 1).numpy()
    return turned.round().astype(np.uint8) if images.dtype == np.uint8 else turned
