"""Sorts a task's sample images by the architectures that they were given."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_MOST_GROUPS = 3


@dataclass(frozen=True)
class Group:
    architecture: NDArray[np.bool_]
    """The typical one, of shape (layers, modules)."""
    members: list[int]
    """Indices of images, the nearest to that architecture first."""
    exact: int
    """How many of them have just that architecture."""


def similar_groups(architectures: Sequence[str]) -> list[Group]:
    """A few groups, the largest first. Grouping equal architectures would leave most images alone.

    This is k-medoids on the number of modules that differ: a greedy start, then one round of swaps.
    """
    picked = np.array([[[bit == "1" for bit in layer] for layer in text.split()] for text in architectures])
    distances = (picked[:, None] != picked[None]).sum(axis=(2, 3))

    def best_beside(others: list[int]) -> int:
        to_others = distances[others].min(axis=0, initial=distances.max())
        return int(np.minimum(distances, to_others).sum(axis=1).argmin())

    typical: list[int] = []
    for _ in range(min(_MOST_GROUPS, len(set(architectures)))):
        typical.append(best_beside(typical))
    for index in range(len(typical)):  # the first was a compromise between all the groups
        typical[index] = best_beside(typical[:index] + typical[index + 1 :])

    nearest, belongs_to = distances[typical].min(axis=0), distances[typical].argmin(axis=0)
    groups = []
    for index, image in enumerate(typical):
        members = [int(m) for m in np.argsort(nearest, kind="stable") if belongs_to[m] == index]
        groups.append(Group(picked[image], members, exact=int((nearest[members] == 0).sum())))
    return sorted(groups, key=lambda group: -len(group.members))
