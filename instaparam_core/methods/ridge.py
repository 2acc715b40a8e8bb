"""Ridge regression from a frozen backbone's features to one-hot labels, with no intercept."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field

from instaparam_core.methods.parts.class_statistics import ClassStatistics
from instaparam_core.methods.parts.closed_form import Classifier, ClosedFormLearner, Linear
from instaparam_core.methods.parts.symmetric import Cholesky

_RESOLVED = 1e-13
"""The least share of the trace of MᵀNM that the penalty needs, or float64 would lose N⁻¹ below."""


class Ridge(ClosedFormLearner):
    class Params(ClosedFormLearner.Params):
        ridge: float = Field(0.1, gt=0)
        """The weight of the penalty, as a multiple of the features' total variance."""

    scatter: ClassVar = "shared"
    default_space: ClassVar[Mapping[str, Any]] = {"ridge": {"low": 1e-3, "high": 10, "log": True}}

    def solve(self, statistics: ClassStatistics) -> Classifier:
        """The Gram matrix is S + MᵀNM, for the scatter S, the means M and the counts N on a diagonal.

        With A = S + λI, the weights NM(A + MᵀNM)⁻¹ equal (N⁻¹ + MA⁻¹Mᵀ)⁻¹MA⁻¹. So the large matrix that is
        factored has no means in it, whose products would drown its small eigenvalues in float32.
        """
        seen = statistics.seen
        means, counts = statistics.means[seen].double(), statistics.counts[seen].double()
        least = _RESOLVED * float(counts @ means.square().sum(dim=1))
        ridge = max(self.params.ridge * statistics.variance(), least)
        solved = Cholesky(statistics.scatters[0], ridge).solve(means)
        return Linear(torch.linalg.solve(torch.diag(1 / counts) + solved @ means.T, solved))
