"""Connects a schedule to Ray Tune. Each attempt at a job is one trial.

Each launch makes a fresh Tuner. Tuner.restore goes back to a snapshot that may be stale, so
resuming is the schedule's business, and what Tune writes is thrown away. Tune restarts no trial either.
"""

import pickle
import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from sweep.process.environment import environment
from sweep.runner.dispatch import Dispatch
from sweep.runner.jobs import JobSource, Progress, SweepInputs
from sweep.runner.ray_internals import (
    clean_up_worker_of,
    ending_workers,
    keeping_idle_workers,
    without_counting_callbacks,
)
from sweep.runner.session import Session
from sweep.runner.trainable import JobTrainable

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would make fit() return as if all had gone well
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # our searcher sets the limit
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints its banner even at verbose=0
}
_LOST_WORKER = Progress(
    setback="died",
    cause_of_death="with Ray's own process. That may have run out of memory, or failed to import the "
    "project: Ray's logs on the node say which",
)


@dataclass(frozen=True)
class TuneRunner:
    session: Session
    sweep_inputs: Sequence[SweepInputs]
    """Their specs agree in what a trial takes, and in how many may run at a time."""
    warn: Callable[[str], None]

    def slots(self) -> int:
        slots = self.session.slots(self.session.worker)
        return min(slots, self.sweep_inputs[0].spec.search.max_concurrent or slots)

    def run(self, schedule: JobSource) -> None:
        dispatch = Dispatch(schedule, self.session, self.sweep_inputs[0].spec, self.warn)
        with (
            tempfile.TemporaryDirectory(prefix="instaparam-tune-", ignore_cleanup_errors=True) as scratch,
            environment(_TUNE_SETTINGS),
            without_counting_callbacks(),
        ):
            tuner = tune.Tuner(
                tune.with_parameters(JobTrainable, sweep_inputs=self._shipped(), scratch=Path(scratch)),
                tune_config=tune.TuneConfig(
                    search_alg=_JobSearcher(dispatch),
                    scheduler=_JobScheduler(dispatch),
                    num_samples=-1,
                    reuse_actors=True,  # a new one spends seconds on importing torch
                    trial_name_creator=_job_name,
                    trial_dirname_creator=_job_name,
                ),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    verbose=0,
                    progress_reporter=tune.CLIReporter(),  # the one for notebooks clears the cell's output
                    callbacks=[_Watch(dispatch)],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            )
            try:
                with (
                    keeping_idle_workers() if self.session.keeps_workers else nullcontext(),
                    ending_workers() if self.session.outlasts_the_launch else nullcontext(),
                ):
                    tuner.fit()
            except _Abort as abort:
                raise abort.error from abort.error.__cause__
        if dispatch.error:
            raise dispatch.error

    def _shipped(self) -> list[SweepInputs]:
        """The inputs as workers get them, in one object, so that each data set is stored once."""
        if not self.session.ships_method:
            return list(self.sweep_inputs)
        return [
            own._replace(code=replace(own.code, installed={}, search_path=())) for own in self.sweep_inputs
        ]


def _job_name(trial: Trial) -> str:
    return f"{trial.config['name']}-{trial.trial_id}"


class _Abort(BaseException):
    """Leaves Tune at once. On an Exception, it first waits for every trial's present task to end."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _JobSearcher(Searcher):
    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__()
        self._dispatch = dispatch

    def suggest(self, trial_id: str) -> Any:
        try:
            attempt = self._dispatch.start(trial_id)
        except Exception as error:
            raise _Abort(error) from None
        if attempt is None:
            return Searcher.FINISHED if self._dispatch.exhausted else None
        job, resources = attempt.job, attempt.resources
        return {"name": job.name, "job": pickle.dumps(job), "cpus": resources.cpus, "gpus": resources.gpus}

    def on_trial_complete(self, *arguments: Any, **options: Any) -> None:
        """The scheduler records results, since a searcher never sees the one that stops a trial."""

    def save(self, checkpoint_path: str) -> None:
        """The schedule keeps its own state."""

    def restore(self, checkpoint_path: str) -> None:
        """The schedule keeps its own state."""


class _JobScheduler(FIFOScheduler):
    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__()
        self._dispatch = dispatch

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Tune's own looks through all trials that there have been, at every step."""
        return next((t for t in tune_controller.get_live_trials() if t.status == Trial.PENDING), None)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        progress: Progress = pickle.loads(result["progress"])
        if self._dispatch.report(trial.trial_id, progress):
            return TrialScheduler.CONTINUE
        if not progress.is_the_last:  # its process would keep its memory, and count as a run on its GPU
            clean_up_worker_of(trial)
        return TrialScheduler.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        self._dispatch.report(trial.trial_id, _LOST_WORKER)


class _Watch(tune.Callback):
    """Runs about ten times a second."""

    def __init__(self, dispatch: Dispatch) -> None:
        self._dispatch = dispatch

    def __reduce__(self) -> tuple[type[tune.Callback], tuple[()]]:
        return tune.Callback, ()

    def on_trial_result(self, iteration: int, trials: Any, trial: Trial, result: Any, **info: Any) -> None:
        del result["progress"]  # Tune would hold it until the sweep ends

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._dispatch.check_health(at_work=any(trial.status == Trial.RUNNING for trial in reversed(trials)))
        if self._dispatch.error:
            raise _Abort(self._dispatch.error)
