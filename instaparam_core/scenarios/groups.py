"""Holds out whole groups, such as the frames of a video or the scans of a patient."""

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.dataset import Labels


def held_groups(groups: Labels, copies: Labels, classes: list[Labels], fraction: float) -> NDArray[np.bool_]:
    """Marks the rows that are held out. `classes` has the rows of each, and a group may span several.

    Each class gets a group if it can spare one. Then groups are added, in a fixed random order, wherever that
    brings the classes' shares nearer to `fraction`. Groups that have copies of one image count as one.
    """
    group_of = _joined(groups, copies)
    sizes: list[dict[int, int]] = [{} for _ in range(group_of.max() + 1)]  # of each group, by class
    members: list[list[int]] = []
    for number, rows in enumerate(classes):
        own, counts = np.unique(group_of[rows], return_counts=True)
        members.append(own.tolist())
        for group, count in zip(members[-1], counts.tolist(), strict=True):
            sizes[group][number] = count
    held, taken = np.zeros(len(sizes), dtype=bool), [0] * len(classes)

    def cost(group: int) -> float:
        """How much holding it out would add to the squared errors of the shares."""
        change = 0.0
        for number, count in sizes[group].items():
            total = len(classes[number])
            if taken[number] + count >= total:
                return np.inf
            error = taken[number] / total - fraction
            change += (error + count / total) ** 2 - error**2
        return change

    def hold(group: int) -> None:
        held[group] = True
        for number, count in sizes[group].items():
            taken[number] += count

    order = np.random.RandomState(5).permutation(len(sizes))
    turn = np.argsort(order).tolist()
    for number in sorted(range(len(classes)), key=lambda number: len(members[number])):
        if not taken[number]:
            # Any group that helps will do. Taking the one that helps most would favour large groups.
            chosen = min(members[number], key=lambda group: (max(cost(group), 0), turn[group]))
            if cost(chosen) < np.inf:
                hold(chosen)
    for group in order.tolist():
        if not held[group] and cost(group) < 0:
            hold(group)
    return held[group_of]


def _joined(groups: Labels, copies: Labels) -> Labels:
    """For each row, the number of all that is linked to it by groups and copies, from 0 without gaps."""
    from scipy.sparse import coo_array, csgraph  # here, since most data has no groups

    first_copy = groups.max() + 1
    nodes = first_copy + copies.max() + 1
    links = coo_array((np.ones(len(groups)), (groups, first_copy + copies)), shape=(nodes, nodes))
    components = csgraph.connected_components(links, directed=False)[1][groups]
    _, first_rows, numbers = np.unique(components, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows))[numbers]
