"""The searches that are compared. Each names a trial after each of several numbers of trials."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean
from types import SimpleNamespace
from typing import Any, NamedTuple

import optuna
from optuna.trial import TrialState
from ray.tune.schedulers import ASHAScheduler

from benchmarks.recorded.problems import LENGTHS
from benchmarks.recorded.table import Replay
from instaparam_core.metrics import score
from sweep.commands.search import searcher_for
from sweep.results import Results
from sweep.results.objective import Point, standings
from sweep.schedule.lane import Lane
from sweep.schedule.ledger import Ledger
from sweep.schedule.schedule import Schedule
from sweep.search.rungs import StreamLengths
from sweep.store.checkpoints import Checkpoints
from sweep.store.directory import SweepDirectory
from sweep.store.records import Manifest, RunRecord, TrialRecord

_VALIDATION_IMAGES = 200


class Outcome(NamedTuple):
    cpu_seconds: float
    regret: float


class _Unwritten(SweepDirectory):
    """Nothing is resumed here, and the disk would take most of the time."""

    def write_trial(self, trial: TrialRecord) -> None:
        pass

    def write_run(self, run: RunRecord) -> None:
        pass


def through_the_schedule(replay: Replay, results: Results | None, **search: Any) -> Results:
    """Runs the product's own schedule, one job at a time. It extends `results` if they are given."""
    spec = replay.table.spec
    spec = spec.changed(search=spec.search.changed(seed=replay.number, **search))
    with tempfile.TemporaryDirectory() as folder:
        classes, images = [["a", "b"]] * spec.data.tasks, [_VALIDATION_IMAGES] * spec.data.tasks
        manifest = Manifest(
            id="", created_at=0, data_fingerprint="", task_classes=classes, validation_images=images
        )
        trials = results.trials if results else {}
        start = Results(directory=_Unwritten(folder), manifest=manifest, spec=spec, trials=trials, live=True)
        lane = Lane(
            Ledger(start), searcher_for(start, StreamLengths(LENGTHS[-1], LENGTHS[0])), Checkpoints(folder)
        )
        schedule = Schedule([lane])
        while job := schedule.next_job():
            for progress in replay.run(job.run.params, job.run.seed, job.run.data.samples_per_task):
                if not schedule.record(job, progress):
                    break
    return lane.results


def _named(replay: Replay, results: Results) -> Outcome:
    return Outcome(replay.cpu_seconds, replay.regret(results.trials[results.standings.best].params))


def race(replay: Replay, budgets: Sequence[int]) -> Iterator[Outcome]:
    for trials in budgets:
        fresh = Replay(replay.table, replay.number)
        yield _named(fresh, through_the_schedule(fresh, None, pruner="race", trials=trials))


def median(replay: Replay, budgets: Sequence[int]) -> Iterator[Outcome]:
    """A sweep that is extended tries what an unbroken one does."""
    results = None
    for trials in budgets:
        results = through_the_schedule(replay, results, pruner="median", trials=trials)
        yield _named(replay, results)


def _plain_optuna(
    replay: Replay, budgets: Sequence[int], *, sampler: type[optuna.samplers.BaseSampler], asha: bool = False
) -> Iterator[Outcome]:
    """As Ray's OptunaSearch asks and tells, with the defaults first. The choice follows our objective.

    Without ASHA, the sampler sees both metrics. ASHA takes one, the running accuracy, and has Ray's defaults:
    rungs after tasks 1 and 4, of which a quarter go on. Ray tells a stopped trial's last value as its result.
    """
    spec = replay.table.spec
    study = optuna.create_study(
        sampler=sampler(seed=replay.number), directions=["maximize"] if asha else ["maximize", "minimize"]
    )
    study.enqueue_trial({name: spec.params[name] for name in spec.space})
    scheduler = ASHAScheduler(metric="accuracy", mode="max")
    points: dict[int, list[Point]] = {}
    for number in range(max(budgets)):
        trial = study.ask({name: entry.distribution() for name, entry in spec.space.items()})
        in_tune = SimpleNamespace(trial_id=number)
        scheduler.on_trial_add(None, in_tune)
        for progress in replay.run(trial.params):
            if progress.error:
                break
            matrix = progress.measurements.validation
            result = {"training_iteration": len(matrix), "accuracy": fmean(matrix[-1])}
            if progress.finished:
                scores = score(matrix)
                points[number] = [Point(scores.average_accuracy, scores.average_forgetting)]
            elif asha and scheduler.on_trial_result(None, in_tune, result) == scheduler.STOP:
                break
        if progress.error:
            study.tell(trial, state=TrialState.FAIL)
        else:
            study.tell(trial, result["accuracy"] if asha else list(points[number][0]))
        if number + 1 in budgets:
            best = study.trials[standings(points, spec.objective).best]
            yield Outcome(replay.cpu_seconds, replay.regret(best.params))


SEARCHERS = {
    "race": race,
    "random": partial(_plain_optuna, sampler=optuna.samplers.RandomSampler),
    "TPE": partial(_plain_optuna, sampler=optuna.samplers.TPESampler),
    "TPE with ASHA": partial(_plain_optuna, sampler=optuna.samplers.TPESampler, asha=True),
    "median pruning": median,
}
