"""A sweep at one moment: what the view, MLflow, exports and reports are all made from."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from sweep.display.figures import percent
from sweep.objective import Figures, Standings, standings
from sweep.outcomes import Status, Trial
from sweep.spec import Spec
from sweep.store.directory import SweepDirectory
from sweep.store.records import ConfirmationRecord, Manifest, Record, SeedRecord, TrialRecord


@dataclass(frozen=True, kw_only=True)
class Results:
    directory: SweepDirectory
    manifest: Manifest
    spec: Spec
    trials: Mapping[int, TrialRecord]
    seed_runs: Mapping[str, SeedRecord] = field(default_factory=dict)
    confirmation: ConfirmationRecord | None = None
    live: bool = False
    """Whether a driver is at work. If not, a run that was left running reads as waiting."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        directory = SweepDirectory.open(path)
        return cls.of(directory, live=directory.in_use)

    @classmethod
    def of(cls, directory: SweepDirectory, *, live: bool) -> Self:
        def settled(run: Record) -> Record:
            return run.changed(state="waiting") if run.state == "running" and not live else run

        trials = {trial.number: settled(trial) for trial in directory.read_trials()}
        confirmation = directory.read_confirmation()
        # A trial whose record was deleted may have come back with other parameters.
        for contender in confirmation.contenders if confirmation else []:
            if contender.trial not in trials or trials[contender.trial].params != contender.params:
                confirmation = None
        return cls(
            directory=directory,
            manifest=directory.read_manifest(),
            spec=directory.read_spec(),
            trials=trials,
            seed_runs={name: settled(run) for name, run in directory.read_seed_runs().items()},
            confirmation=confirmation,
            live=live,
        )

    @cached_property
    def complete(self) -> dict[int, TrialRecord]:
        return {number: trial for number, trial in self.trials.items() if trial.state == "complete"}

    @cached_property
    def standings(self) -> Standings:
        figures = {number: Figures.of(trial.scores) for number, trial in self.complete.items()}
        return standings(figures, self.spec.objective)

    @property
    def winner(self) -> int | None:
        """The trial that `confirm` chose, or before that the sweep's best."""
        return self.confirmation.winner if self.confirmation else self.standings.best

    @property
    def task_count(self) -> int:
        return len(self.manifest.task_classes)

    def run_spec(self, trial: TrialRecord, base: Spec | None = None) -> Spec:
        """The single run that a trial is."""
        changes = {"params": trial.params, "space": {}, "resources": trial.resources}
        return (base or self.spec).model_copy(update=changes)

    def why_no_winner(self) -> str:
        least = self.spec.objective.min_accuracy
        if not self.standings.order:
            return "No trial has completed."
        if self.confirmation:
            return "No trial that `confirm` ran both completed on every seed and passed the accuracy guard."
        highest = self.trials[self.standings.order[0]].scores.average_accuracy
        return (
            f"No trial reaches objective.min_accuracy ({percent(least)}%): the highest is "
            f"{percent(highest)}%. Run the sweep again with more trials or a lower guard."
        )

    def confirmation_warning(self) -> str | None:
        """Says so when the sweep has moved on since `confirm` chose the winner."""
        if self.confirmation is None or self.confirmation.sweep_best == self.standings.best:
            return None
        return (
            "the sweep's best trial has changed since `confirm` ran. `export` keeps to the confirmed "
            "outcome until you confirm again."
        )

    def guard_warning(self) -> str | None:
        """Says so when the guard is much finer than the validation split can measure."""
        within = self.spec.objective.accuracy_within
        if within is None or self.standings.best is None:
            return None
        scores = self.trials[self.standings.best].scores
        tasks = list(zip(scores.accuracy_matrix[-1], self.manifest.validation_images, strict=True))
        tasks = tasks[scores.first_scored_task - 1 :]
        error = math.sqrt(sum(p * (1 - p) / images for p, images in tasks)) / len(tasks)
        if within >= error / 2:
            return None
        return (
            f"objective.accuracy_within ({percent(within)} points) is well below the standard error of the "
            f"validation accuracy ({percent(error)} points), so chance decides which trials pass the guard. "
            "Widen the guard, or hold out more images."
        )

    def status(self) -> Status:
        status = Status(
            name=self.spec.name,
            directory=self.directory.path,
            best=self.standings.best,
            confirmed=self.confirmation.winner if self.confirmation else None,
            trials=[
                Trial(
                    number=number,
                    state=trial.state,
                    params=trial.params,
                    validation=trial.scores if number in self.complete else None,
                    partial_matrix=None if number in self.complete else trial.measurements.validation,
                    error=trial.error,
                    eligible=number in self.standings.eligible,
                    cpu_seconds=trial.measurements.cpu_seconds,
                    parameter_count=trial.measurements.parameter_count,
                    stored_bytes=trial.measurements.stored_bytes,
                )
                for number, trial in self.trials.items()
            ],
        )
        status._results = self
        return status
