"""The race of release 60f163c, through that release's own schedule. Import it only beside its packages."""

import tempfile
from unittest import mock

from sweep.search.rounds import Course

from benchmarks.tuning.families import Case
from benchmarks.tuning.problem import FULL_LENGTH, SHORT_LENGTH, Outcome
from benchmarks.tuning.reporting import manifest, progress_of
from sweep.commands.search import schedule_for
from sweep.results import Results
from sweep.search import trials
from sweep.store.checkpoints import Checkpoints
from sweep.store.directory import SweepDirectory


def outcome_of(count: int, case: Case) -> Outcome:
    problem = case.problem()
    spec = problem.spec.changed(search=problem.spec.search.changed(trials=count))
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(SweepDirectory, "write_trial"),
        mock.patch.object(trials, "trial_params", lambda spec, searched: spec.params | (searched or {})),
    ):
        start = Results(
            directory=SweepDirectory(folder), manifest=manifest(), spec=spec, trials={}, live=True
        )
        course = Course(FULL_LENGTH, SHORT_LENGTH if problem.has_short_runs else None)
        schedule = schedule_for(start, course, Checkpoints(folder), lambda *_: None)
        while job := schedule.next_job():
            schedule.record(job, progress_of(problem, job))
    best = schedule.results.standings.best
    return problem.outcome(None if best is None else schedule.results.trials[best].params)
