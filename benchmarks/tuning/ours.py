"""Our own search, through the product's schedule."""

import tempfile
from dataclasses import replace
from typing import Any
from unittest import mock

from benchmarks.tuning.families import Case
from benchmarks.tuning.problem import FULL_LENGTH, SHORT_LENGTH, Outcome, Problem
from benchmarks.tuning.reporting import manifest, progress_of
from sweep.results import Results
from sweep.schedule import recorder
from sweep.schedule.run_queue import RunQueue
from sweep.schedule.schedule import Schedule
from sweep.search import sampling
from sweep.search.choice import searcher_for
from sweep.search.lengths import StreamLengths
from sweep.store.checkpoints import Checkpoints
from sweep.store.directory import SweepDirectory


class _Unwritten(SweepDirectory):
    """Nothing is resumed here, and the disk would take much of the time."""

    write_trial = write_run = write_round = read_run = staticmethod(lambda *_: None)


def searched(problem: Problem, earlier: Results | None = None, **search: Any) -> Results:
    """It extends `earlier`, if that is given."""
    spec = problem.spec.changed(search=problem.spec.search.changed(**search))
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(recorder, "trial_params", lambda spec, searched: spec.params | (searched or {})),
        mock.patch.object(sampling, "accepted", lambda spec, points: [True] * len(points)),
    ):
        start = Results(directory=_Unwritten(folder), manifest=manifest(), spec=spec, trials={}, live=True)
        start = replace(earlier, spec=spec) if earlier else start
        lengths = StreamLengths(FULL_LENGTH, SHORT_LENGTH if problem.has_short_runs else None)
        queue = RunQueue(recorder.Recorder(start), searcher_for(start, lengths), Checkpoints(folder))
        schedule = Schedule([queue])
        while job := schedule.next_job():
            schedule.record(job, progress_of(problem, job))
    return queue.results


def outcome_of(budget: float, case: Case) -> Outcome:
    results = searched(problem := case.problem(), budget=budget)
    return problem.outcome(None if results.winner is None else results.trials[results.winner].params)
