"""A sweep in Optuna's terms: a study whose objectives are the two metrics that ours weighs."""

from typing import Any

import optuna
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from search_spaces import Space
from sweep.results.objective import OBJECTIVE_METRICS, Point
from sweep.results.snapshot import Results
from sweep.store.records import TrialRecord

optuna.logging.set_verbosity(optuna.logging.WARNING)

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


def optuna_trial(space: Space, params: dict[str, Any], **outcome: Any) -> FrozenTrial:
    """Optuna refuses a value outside its range, which trial 0 may have. Such a value is left out."""
    inside = {name: v for name, v in space.point(params.get).items() if v in space[name]}
    distributions = {name: space[name].distribution() for name in inside}
    return optuna.trial.create_trial(params=inside, distributions=distributions, **outcome)


def optuna_state(trial: TrialRecord) -> TrialState:
    return _STATES.get(trial.state, TrialState.RUNNING)


def study_trial(space: Space, trial: TrialRecord) -> FrozenTrial:
    values = list(Point.of(trial.scores)) if trial.final_scores else None
    attributes = {"params": trial.params}
    return optuna_trial(space, trial.params, state=optuna_state(trial), values=values, user_attrs=attributes)


def study_of(results: Results, storage: BaseStorage | None = None) -> optuna.Study:
    directions: list[Any] = ["maximize" if m.higher_is_better else "minimize" for m in OBJECTIVE_METRICS]
    study = optuna.create_study(study_name=results.spec.name, storage=storage, directions=directions)
    space = results.spec.search_space
    # A failed trial stands in for a deleted record, so that Optuna's numbers match ours.
    lost = optuna_trial(space, {}, state=TrialState.FAIL)
    for number in range(max(results.trials, default=-1) + 1):
        study.add_trial(study_trial(space, results.trials[number]) if number in results.trials else lost)
    return study
