"""The Optuna study of a sweep, whose two objectives are average accuracy and average forgetting.

Each trial's record is written first, and the study follows. So a journal that is torn, lost or
behind is never repaired, but written afresh from the records.
"""

from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState

from search_spaces import Space
from sweep.objective import Figures
from sweep.results import Results
from sweep.store.records import TrialRecord

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


def optuna_trial(space: Space, params: dict[str, Any], **outcome: Any) -> FrozenTrial:
    """Optuna refuses a value outside its range, which trial 0 may have. Such a value is left out."""
    inside = {name: v for name, v in space.point(params.get).items() if v in space[name]}
    distributions = {name: space[name].distribution() for name in inside}
    return optuna.trial.create_trial(params=inside, distributions=distributions, **outcome)


def study_in_memory(results: Results) -> optuna.Study:
    return _filled(results, storage=None)


class StoredStudy:
    """The study in a sweep directory whose lock is held."""

    def __init__(self, results: Results) -> None:
        self._space = results.spec.search_space
        self._file = results.directory.study_file
        study = self._load(results)
        if study is None:
            self._file.unlink(missing_ok=True)
            study = _filled(results, self._storage())
        self._study = study

    def add(self, trial: TrialRecord) -> None:
        self._study.add_trial(_frozen(self._space, trial))

    def tell(self, trial: TrialRecord) -> None:
        self._study.tell(trial.number, _values(trial), _STATES[trial.state])

    def _storage(self) -> JournalStorage:
        return JournalStorage(JournalFileBackend(str(self._file), lock_obj=_NoLock()))

    def _load(self, results: Results) -> optuna.Study | None:
        """The stored study, if it is whole and agrees with the records."""
        try:
            # Optuna reads past a torn last line, but then appends to it, which spoils the journal.
            if not self._file.read_bytes().endswith(b"\n"):
                return None
            study = optuna.load_study(study_name=results.spec.name, storage=self._storage())
        except Exception:  # damage surfaces as anything from a KeyError to an AssertionError
            return None
        stored = [(trial.state, trial.user_attrs.get("params")) for trial in study.get_trials(deepcopy=False)]
        recorded = [(_STATES.get(t.state, TrialState.RUNNING), t.params) for t in results.trials.values()]
        return study if stored == recorded else None


class _NoLock(optuna.storages.journal._file.BaseJournalFileLock):
    """The directory's lock already admits one writer, and Optuna's own stalls for 30 s after a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _filled(results: Results, storage: JournalStorage | None) -> optuna.Study:
    study = optuna.create_study(
        study_name=results.spec.name, storage=storage, directions=["maximize", "minimize"]
    )
    space = results.spec.search_space
    for number in range(max(results.trials, default=-1) + 1):
        trial = results.trials.get(number)
        study.add_trial(_frozen(space, trial) if trial else optuna_trial(space, {}, state=TrialState.FAIL))
    return study


def _frozen(space: Space, trial: TrialRecord) -> FrozenTrial:
    state = _STATES.get(trial.state, TrialState.RUNNING)
    return optuna_trial(
        space, trial.params, state=state, values=_values(trial), user_attrs={"params": trial.params}
    )


def _values(trial: TrialRecord) -> list[float] | None:
    return list(Figures.of(trial.scores)) if trial.state == "complete" else None
