"""The one rule for trying a run again after a setback: an ending that need not be the run's own fault."""

from dataclasses import dataclass
from enum import Enum, auto

from sweep.runner.jobs import Progress, Setback

RESTARTS = 3
"""How often a run whose process has died is started again, without having got any further."""
_RESTARTS_AFTER_STOPS = 20
"""A stop is no fault of the run. Their number is bounded only since a run may be stopping itself."""


class Decision(Enum):
    AGAIN = auto()
    AGAIN_WITH_MORE_OF_THE_GPU = auto()
    AGAIN_WITHOUT_CAPTURE = auto()
    AGAIN_ELSEWHERE_OR_LATER = auto()
    FAILED = auto()


@dataclass
class SetbackCount:
    """The setbacks of one run, since it last got further than ever before."""

    deaths: int = 0
    stops: int = 0
    refusals: int = 0
    """By a GPU that was taken, crowded or dead."""
    _furthest: tuple[int, int] = (0, 0)

    def add(self, progress: Progress) -> None:
        tasks = len(progress.measurements.validation) if progress.measurements else 0
        furthest = max(tasks, self._furthest[0]), max(progress.batches_done, self._furthest[1])
        if furthest != self._furthest:
            self.deaths, self.stops, self.refusals, self._furthest = 0, 0, 0, furthest
        self.deaths += progress.setback == "died"
        self.stops += progress.setback == "stopped"
        self.refusals += progress.setback in ("crowded_out", "gpu_taken", "gpu_dead")


def decide(setback: Setback, count: SetbackCount, *, captures: bool, can_have_more: bool) -> Decision:
    """`count` includes this setback. The options say whether the run captures its steps on a GPU, and
    whether it could be given a larger share of one.

    Before a run on a GPU is blamed, it has a last try in plain steps, which also take less memory.
    """
    match setback:
        case "out_of_gpu_memory" | "crowded_out" if can_have_more:
            return Decision.AGAIN_WITH_MORE_OF_THE_GPU
        case "crowded_out" | "gpu_taken" | "gpu_dead":
            return Decision.AGAIN_ELSEWHERE_OR_LATER
        case "out_of_gpu_memory" | "gpu_error":
            return Decision.AGAIN_WITHOUT_CAPTURE if captures else Decision.FAILED
    if count.deaths > RESTARTS or count.stops > _RESTARTS_AFTER_STOPS:
        return Decision.FAILED
    return Decision.AGAIN_WITHOUT_CAPTURE if captures and count.deaths == RESTARTS else Decision.AGAIN
