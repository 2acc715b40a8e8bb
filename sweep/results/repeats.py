"""Tells when a script's runs on several seeds are one measurement, because it has ignored its seed.

A Learner without randomness is another matter: its predictions give it the interval of the test images.
"""

from collections.abc import Iterable

from instaparam_core.metrics import Scores
from sweep.store.records import Contender

IGNORED_SEED = "wrote the same matrix on every seed, which is one measurement"


def all_the_same(runs: Iterable[Scores | None]) -> bool:
    """Whether there are several, and all have the same matrix."""
    matrices = [scores and scores.accuracy_matrix for scores in runs]
    return len(matrices) > 1 and all(matrix and matrix == matrices[0] for matrix in matrices)


def measured_once(contender: Contender) -> bool:
    return not contender.has_predictions and all_the_same(run.test for run in contender.runs)
