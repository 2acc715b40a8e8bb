"""The tuning problems that are recorded, and the configurations of each."""

from dataclasses import dataclass
from typing import Any

from scipy.stats import qmc

from instaparam_core.training.loading import load_method
from search_spaces import Entry
from sweep.spec import Spec, load_spec

CONFIGURATIONS = 64
SEEDS = 6
LENGTHS = (60, 180, 540)
"""Images a task. The last is the whole stream."""

_LEARNING_RATES = {"low": 1e-4, "high": 0.1, "log": True}  # wider than the default, so that some are too high


@dataclass(frozen=True, kw_only=True)
class Problem:
    method: str
    source: str
    task_known: bool = True
    params: dict[str, Any]

    def spec(self, **sections: Any) -> Spec:
        space = load_method(self.method, None).default_space
        document = {
            "name": self.method,
            "data": {"source": self.source, "samples_per_task": LENGTHS[-1], "validation": 0.02},
            "protocol": {"task_known": self.task_known},
            "method": self.method,
            "params": {"width": 8, "flip": True, **self.params},
            "space": {**space, "lr" if "lr" in space else "graph_lr": _LEARNING_RATES},
        }
        return load_spec(document | sections, searching=True)

    def configurations(self) -> list[dict[str, Any]]:
        """The method's defaults, and then points that are spread evenly over the space."""
        spec = self.spec()
        points = qmc.Halton(len(spec.space), rng=0).random(CONFIGURATIONS - 1)
        spread = [dict(zip(spec.space, map(_at, spec.space.values(), p), strict=True)) for p in points]
        return [{name: spec.params[name] for name in spec.space}, *spread]


PROBLEMS = {
    "instaparam-cifar10": Problem(method="instaparam", source="cifar10", params={}),
    "ewc-cifar10": Problem(method="ewc", source="cifar10", params={}),
    "replay-fashion": Problem(
        method="replay", source="fashion_mnist", task_known=False, params={"buffer_size": 200}
    ),
    "replay-cifar10": Problem(method="replay", source="cifar10", params={"buffer_size": 200}),
}
SET_ASIDE = "replay-cifar10"
"""The search's design and constants were fixed without it. Keep it so when you change them."""


def _at(entry: Entry, share: float) -> Any:
    return entry.at(share) if entry.size else float(f"{entry.at(share):.3g}")
