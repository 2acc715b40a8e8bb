"""Runs, trials and jobs that a test writes by hand."""

import uuid

from instaparam_core.measurements import Measurements
from sweep.results.trials import TrialResult
from sweep.runner.jobs import Job
from sweep.spec import Resources
from sweep.store.records import RunConfig, RunRecord, TrialRecord


def run_record(rows, params=None, *, seed=0, short_length=None, fresh=False, measured=None, **fields):
    """A complete run with that validation matrix, unless `fields` say otherwise."""
    config = RunConfig(
        method="made:Up",
        params=params or {},
        data={"tasks": max(len(rows), 2), "samples_per_task": short_length},
        protocol={},
        seed=seed,
        data_fingerprint="f00d",
        short=short_length is not None,
        test_fingerprint="beef" if fresh else None,
    )
    usual = {"name": uuid.uuid4().hex, "state": "complete", "first_scored_task": 1, "created_at": 0}
    measurements = Measurements(**{"validation": rows} | (measured or {}))
    return RunRecord(config=config, resources=Resources(), **usual | {"measurements": measurements} | fields)


def trial_of(*runs, number=0, fresh_runs=(), **fields):
    """It has the parameters of its first run."""
    names = {"runs": [run.name for run in runs], "fresh_runs": [run.name for run in fresh_runs]}
    record = TrialRecord(
        number=number, params=runs[0].params, created_at=runs[0].created_at, **names | fields
    )
    return TrialResult(record, 0, runs, tuple(fresh_runs))


def write_trial(directory, trial):
    for run in (*trial.runs, *trial.fresh_runs):
        directory.write_run(run)
    directory.write_trial(trial.record)


def job_of(spec):
    """Trial 0's."""
    return Job(run=spec.run(), config=RunConfig.of(spec.run(), data_fingerprint="f00d"))
