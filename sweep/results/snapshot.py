"""A sweep at one moment: what the view, MLflow, exports and reports are all made from."""

import math
import os
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from instaparam_core.metrics import ACCURACY
from sweep.messages import percent
from sweep.results.objective import Point, Standings, standings
from sweep.spec import RunSpec, Spec
from sweep.store.directory import SweepDirectory
from sweep.store.records import ConfirmationRecord, Manifest, Record, SeedRecord, State, TrialRecord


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
        points = {number: Point.of(trial.scores) for number, trial in self.complete.items()}
        return standings(points, self.spec.objective)

    @property
    def winner(self) -> int | None:
        """The trial that `confirm` chose, or before that the sweep's best."""
        return self.confirmation.winner if self.confirmation else self.standings.best

    @property
    def task_count(self) -> int:
        return len(self.manifest.task_classes)

    @property
    def ranking(self) -> list[int]:
        """The finished trials from best to worst: complete, then pruned, then failed."""
        pruned = [trial for trial in self.trials.values() if trial.state == "pruned"]
        pruned.sort(key=lambda trial: (len(trial.row_times), ACCURACY.of(trial.scores)), reverse=True)
        failed = [number for number, trial in self.trials.items() if trial.state == "failed"]
        return [*self.standings.order, *(trial.number for trial in pruned), *failed]

    @property
    def states(self) -> Counter[State]:
        return Counter(trial.state for trial in self.trials.values())

    @property
    def finished(self) -> int:
        return sum(trial.finished for trial in self.trials.values())

    @property
    def unfinished(self) -> int:
        return len(self.trials) - self.finished

    def run_spec(self, trial: TrialRecord) -> RunSpec:
        return self.spec.run(params=trial.params, resources=trial.resources)

    def command(self, verb: str, *options: str) -> str:
        """A command on this sweep, to be pasted into a shell."""
        return shlex.join(["instaparam", verb, str(self.directory.as_given), *options])

    def confirmation_warning(self) -> str | None:
        """Says so when the sweep has moved on since `confirm` chose the winner."""
        if self.confirmation is None or self.confirmation.sweep_best == self.standings.best:
            return None
        return (
            "the sweep's best trial has changed since `confirm` ran. `export` keeps to the confirmed "
            "outcome until you confirm again."
        )

    def threshold_warning(self) -> str | None:
        """Says so when `accuracy_within` is much finer than the validation split can measure."""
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
            f"validation accuracy ({percent(error)} points), so chance decides which trials are eligible. "
            "Raise it, or hold out more images."
        )
