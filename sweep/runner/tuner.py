"""Connects a schedule to Ray Tune.

Each launch makes a fresh Tuner. Tuner.restore goes back to a snapshot that may be stale, so
resuming is the schedule's business, and what Tune writes is thrown away.
"""

import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from sweep.messages import HOW_TO_RESUME, SweepError
from sweep.process.environment import environment
from sweep.process.signals import raise_if_interrupted
from sweep.runner.jobs import RESTARTS, Job, JobSource, Progress, Supplies
from sweep.runner.ray_internals import ending_workers, keeping_idle_workers
from sweep.runner.session import Session
from sweep.runner.trainable import JobTrainable
from sweep.spec import Resources

_SILENCE_SECONDS = 30.0
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would make fit() return as if all had gone well
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # our searcher sets the limit
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints its banner even at verbose=0
}


@dataclass(frozen=True)
class TuneRunner:
    session: Session
    supplies: Sequence[Supplies]
    """Their specs agree in what a trial takes, and in how many may run at a time."""
    warn: Callable[[str], None]

    def slots(self) -> int:
        return min(self.session.slots(), self.supplies[0].spec.search.max_concurrent or sys.maxsize)

    def run(self, schedule: JobSource) -> None:
        dispatch, resources = _Dispatch(schedule, self), self.supplies[0].spec.resources
        shared = list(self.supplies)  # each data set is stored once
        if self.session.ships_method:
            shared = [own._replace(code=replace(own.code, installed={}, search_path=())) for own in shared]
        with tempfile.TemporaryDirectory(prefix="instaparam-tune-") as scratch, environment(_TUNE_SETTINGS):
            trainable = tune.with_parameters(JobTrainable, supplies=shared, scratch=Path(scratch))
            tuner = tune.Tuner(
                tune.with_resources(trainable, {"cpu": resources.cpus, "gpu": resources.gpus}),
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
                    callbacks=[_Watch(dispatch, resources, self.warn)],
                    failure_config=tune.FailureConfig(max_failures=RESTARTS),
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


def _job_name(trial: Trial) -> str:
    return str(trial.config["name"])


class _Abort(BaseException):
    """Leaves Tune at once. On an Exception, it first waits for every trial's present task to end."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _Dispatch:
    """The state that Tune's searcher, scheduler and callback share."""

    def __init__(self, schedule: JobSource, runner: TuneRunner) -> None:
        self.error: Exception | None = None
        self._schedule = schedule
        self._runner = runner
        self._running: dict[str, Job] = {}
        self._next: Job | None = None
        # Shared pre-trainings: those in progress, by Tune's id of the job that runs each, and those done.
        self._pretraining: dict[str, str] = {}
        self._pretrained: set[str | None] = {None}

    def __reduce__(self) -> tuple[type[object], tuple[()]]:
        return object, ()  # Tune pickles its searcher and callbacks for snapshots that nobody reads

    @property
    def exhausted(self) -> bool:
        return self._next is None and self._schedule.exhausted

    def check_session(self) -> None:
        """A lost cluster must also be noticed once all jobs are out, when `start` is no longer called."""
        try:
            self._runner.slots()
        except SweepError as error:
            self.error = self.error or error

    def start(self, trial_id: str) -> Job | None:
        if self.error or len(self._running) >= self._runner.slots():
            return None
        job = self._next = self._next or self._schedule.next_job()
        if job is None:
            return None
        pretraining = job.pretraining and f"{job.supplies} {job.pretraining}"
        if pretraining in self._pretraining.values():
            return None  # this job waits for the one that is pre-training, and then takes its weights
        if pretraining and pretraining not in self._pretrained:
            self._pretraining[trial_id] = pretraining
        self._running[trial_id], self._next = job, None
        return job

    def report(self, trial_id: str, progress: Progress) -> bool:
        """Whether the job is to go on."""
        if progress.measurements:
            self._pretrained.add(self._pretraining.pop(trial_id, None))
        job, going_on = self._running[trial_id], False
        try:
            self._runner.session.admit(progress.node)
            if progress.storage_error:
                raise SweepError(f"{progress.storage_error}\n{HOW_TO_RESUME}")
            going_on = self._schedule.record(job, progress)
        except Exception as error:  # Tune would take it for a failure of this trial, and run the trial again
            self.error = self.error or error
        if not going_on:
            del self._running[trial_id]
            self._pretraining.pop(trial_id, None)
        return going_on


class _JobSearcher(Searcher):
    def __init__(self, dispatch: _Dispatch) -> None:
        super().__init__()
        self._dispatch = dispatch

    def suggest(self, trial_id: str) -> Any:
        try:
            job = self._dispatch.start(trial_id)
        except Exception as error:
            raise _Abort(error) from None
        if job is None:
            return Searcher.FINISHED if self._dispatch.exhausted else None
        return {"name": f"{job.supplies}-{job.name}", "job": pickle.dumps(job)}

    def on_trial_complete(self, *arguments: Any, **options: Any) -> None:
        """The scheduler records results, since a searcher never sees the one that stops a trial."""

    def save(self, checkpoint_path: str) -> None:
        """The schedule keeps its own state."""

    def restore(self, checkpoint_path: str) -> None:
        """The schedule keeps its own state."""


class _JobScheduler(FIFOScheduler):
    def __init__(self, dispatch: _Dispatch) -> None:
        super().__init__()
        self._dispatch = dispatch

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Tune's own looks through all trials that there have been, at every step."""
        return next((t for t in tune_controller.get_live_trials() if t.status == Trial.PENDING), None)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        going_on = self._dispatch.report(trial.trial_id, pickle.loads(result["progress"]))
        return TrialScheduler.CONTINUE if going_on else TrialScheduler.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        if trial.status == Trial.ERROR:
            return  # Tune also calls this, in that state, just before each restart
        reason = (
            f"its worker died {RESTARTS + 1} times. It may have run out of memory, "
            "or failed to import the project. Ray's logs on the node say which."
        )
        self._dispatch.report(trial.trial_id, Progress(error=reason))


class _Watch(tune.Callback):
    """Runs about ten times a second."""

    def __init__(self, dispatch: _Dispatch, resources: Resources, warn: Callable[[str], None]) -> None:
        self._dispatch = dispatch
        self._resources = resources
        self._warn = warn
        self._last_at_work = time.monotonic()
        self._patience = _SILENCE_SECONDS

    def __reduce__(self) -> tuple[type[tune.Callback], tuple[()]]:
        return tune.Callback, ()

    def on_trial_result(self, iteration: int, trials: Any, trial: Trial, result: Any, **info: Any) -> None:
        del result["progress"]  # Tune would hold it until the sweep ends

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        raise_if_interrupted()
        self._dispatch.check_session()
        if self._dispatch.error:
            raise _Abort(self._dispatch.error)
        now = time.monotonic()
        if any(trial.status == Trial.RUNNING for trial in reversed(trials)):
            self._last_at_work, self._patience = now, _SILENCE_SECONDS
        elif now - self._last_at_work > self._patience:
            self._patience *= 2
            self._warn(
                f"no trial has run for {now - self._last_at_work:.0f} s. Either a worker is slow to start, "
                f"or no node has {self._resources.cpus} CPU and {self._resources.gpus:g} GPU free. On a "
                "cluster, `ray status` shows what there is. Ctrl-C stops the sweep, and the same command "
                "resumes it."
            )
