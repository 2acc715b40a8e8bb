"""Median pruning, on the running average accuracy."""

from collections import deque
from collections.abc import Iterable
from statistics import fmean

import optuna
from optuna.trial import create_trial

from instaparam_core.metrics import FORGETTING
from sweep.store.records import TrialRecord

_COMPLETE_BEFORE_PRUNING = 3
_LATEST_COMPARED = 100  # keeps the cost of a report from growing with the sweep


def should_prune(trial: TrialRecord, complete: Iterable[TrialRecord]) -> bool:
    """Whether a trial that has tasks to go is below the median of the complete trials at the same task.

    All that the pruner knows is in the records, so it is the same after a resume.
    """
    tasks = len(trial.measurements.validation)
    # Trial 0 is the reference for the gain. Until forgetting exists, a trial that will forget looks best.
    if trial.number == 0 or FORGETTING.of(trial.scores) is None:
        return False

    def running_accuracy(run: TrialRecord) -> float:
        return fmean(run.measurements.validation[tasks - 1][run.first_scored_task - 1 :])

    # Optuna's pruners need one objective, and judge a trial by its best value so far, which would
    # spare one that starts well and then forgets. So they are shown this one step alone.
    latest = deque(complete, _LATEST_COMPARED)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=_COMPLETE_BEFORE_PRUNING)
    view = optuna.create_study(direction="maximize", pruner=pruner, sampler=optuna.samplers.RandomSampler())
    view.add_trials(create_trial(value=0, intermediate_values={tasks: running_accuracy(t)}) for t in latest)
    candidate = view.ask()
    candidate.report(running_accuracy(trial), tasks)
    return candidate.should_prune()
