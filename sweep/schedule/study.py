"""The Optuna study in a sweep directory.

Each trial's record is written first, and the study follows. So a journal that is torn, lost or
behind is never repaired, but written afresh from the records.
"""

import json
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.study import StudyDirection

from sweep.results import Results
from sweep.results.optuna_view import study_objectives, study_of, study_trial
from sweep.results.trials import TrialResult


class StoredStudy:
    """The directory's lock must be held."""

    def __init__(self, results: Results) -> None:
        self._file = results.directory.study_file
        self.settle(results)

    def settle(self, results: Results) -> None:
        """Makes the journal agree with the records."""
        study = self._load(results)
        if study is None:
            self._file.unlink(missing_ok=True)
            study = study_of(results, self._storage())
        self._study, self._count = study, max(results.trials, default=-1) + 1

    def follow(self, results: Results, trial: TrialResult) -> None:
        """Optuna cannot change a finished trial, so those of a race run until `settle` is called."""
        if trial.number == self._count:
            self._study.add_trial(study_trial(results, trial))
            self._count += 1
        elif trial.finished and results.spec.search.pruner != "race":
            told = study_trial(results, trial)
            self._study.tell(trial.number, told.values, told.state, skip_if_finished=True)

    def _storage(self) -> JournalStorage:
        return JournalStorage(_Journal(self._file))

    def _load(self, results: Results) -> optuna.Study | None:
        """The stored study, if it is whole and agrees with the records."""
        try:
            # Optuna reads past a torn last line, but then appends to it, which spoils the journal.
            if not self._file.read_bytes().endswith(b"\n"):
                return None
            study = optuna.load_study(study_name=results.spec.name, storage=self._storage())
        except Exception:  # damage surfaces as anything from a KeyError to an AssertionError
            return None
        objectives = [quantity.higher_is_better for quantity in study_objectives(results.spec)]
        if [direction == StudyDirection.MAXIMIZE for direction in study.directions] != objectives:
            return None
        stored, recorded = (
            [(trial.state, trial.values, trial.user_attrs.get("params")) for trial in trials]
            for trials in (
                study.get_trials(deepcopy=False),
                (study_trial(results, t) for t in results.trials.values()),
            )
        )
        return study if stored == recorded else None


class _Journal(JournalFileBackend):
    """Appends without Optuna's lock, which stalls for 30 s after a kill, and without waiting for the disk.

    The directory's lock already admits one writer, and lines that a power cut takes are written afresh.
    """

    def __init__(self, file: Path) -> None:
        super().__init__(str(file))
        self._file = file

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with self._file.open("a", encoding="utf-8") as journal:
            journal.write("".join(f"{json.dumps(log)}\n" for log in logs))
