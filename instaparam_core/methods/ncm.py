"""The nearest class mean, on a frozen backbone's features."""

from typing import ClassVar, Literal

import torch.nn.functional as F

from instaparam_core.methods.parts.class_statistics import ClassStatistics
from instaparam_core.methods.parts.closed_form import Classifier, ClosedFormLearner, Linear


class NearestClassMean(ClosedFormLearner):
    class Params(ClosedFormLearner.Params):
        distance: Literal["cosine", "euclidean"] = "cosine"
        """Between an example's features and a class's mean."""

    scatter: ClassVar = "none"
    default_space: ClassVar = {"distance": ["cosine", "euclidean"]}

    def solve(self, statistics: ClassStatistics) -> Classifier:
        """The length of an example's features is the same for all classes, so both distances leave it out."""
        means = statistics.means[statistics.seen]
        if self.params.distance == "cosine":
            return Linear(F.normalize(means))
        return Linear(means, -0.5 * means.square().sum(dim=1))
