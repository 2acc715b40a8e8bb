"""The Optuna study in a sweep directory.

Each trial's record is written first, and the study follows. So a journal that is torn, lost or
behind is never repaired, but written afresh from the records.
"""

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from sweep.results import Results
from sweep.results.optuna_view import optuna_state, study_of, study_trial
from sweep.store.records import TrialRecord


class StoredStudy:
    """The directory's lock must be held."""

    def __init__(self, results: Results) -> None:
        self._space = results.spec.search_space
        self._file = results.directory.study_file
        study = self._load(results)
        if study is None:
            self._file.unlink(missing_ok=True)
            study = study_of(results, self._storage())
        self._study = study

    def add(self, trial: TrialRecord) -> None:
        self._study.add_trial(study_trial(self._space, trial))

    def tell(self, trial: TrialRecord) -> None:
        self._study.tell(trial.number, study_trial(self._space, trial).values, optuna_state(trial))

    def _storage(self) -> JournalStorage:
        return JournalStorage(JournalFileBackend(str(self._file), lock_obj=_NoLock(str(self._file))))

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
        recorded = [(optuna_state(t), t.params) for t in results.trials.values()]
        return study if stored == recorded else None


class _NoLock(JournalFileOpenLock):
    """The directory's lock already admits one writer, and Optuna's own stalls for 30 s after a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass
