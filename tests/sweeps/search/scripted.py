"""Races whose runs are not trained: a function gives each one's accuracy and forgetting."""

import random
from dataclasses import replace
from unittest import mock

from instaparam_core.measurements import Measurements
from sweep.commands.search import schedule_for
from sweep.runner.jobs import Progress
from sweep.search.rounds import Course
from sweep.spec import load_spec
from sweep.store.checkpoints import Checkpoints
from tests.sweeps.reports.fabricated import matrix, results

COURSE = Course(whole=900, short=100)
SPEC = {
    "data": {"source": "digits", "tasks": 2},
    "method": "finetune",
    "params": {"lr_decay": 0.0},
    "space": {"lr_decay": {"low": 0, "high": 1}, "lr_warmup": {"low": 0, "high": 1}},
}


def peak(x, seed, short):
    """Best at 0.7, with noise of a point. The short stream flatters 0.9."""
    noise = random.Random(f"{x} {seed} {short}").gauss(0, 0.01)
    return 0.8 - 0.3 * abs(x - (0.9 if short else 0.7)) - 0.2 * short + noise, 0.02


def unstarted(*overrides):
    blank = results()
    directory = mock.Mock(wraps=blank.directory, write_trial=mock.Mock())
    return replace(blank, directory=directory, spec=load_spec(SPEC, overrides, searching=True))


def race(*arguments, **options):
    """The results of `scheduled`."""
    return scheduled(*arguments, **options).results


def scheduled(sweep, outcome=peak, *, slots=1, stop_after=None, course=COURSE, **search):
    """Goes on with `sweep`. With several slots, reports come in a random order. None is a diverged run."""
    sweep = replace(sweep, spec=sweep.spec.changed(search=sweep.spec.search.changed(**search)))
    schedule = schedule_for(sweep, course, mock.Mock(Checkpoints), lambda *_: None)
    running, order, reports = [], random.Random(slots), 0
    while reports != stop_after:
        while len(running) < slots and (job := schedule.next_job()):
            running.append((job, _reports(job.run, outcome)))
        if not running:
            assert schedule.exhausted
            break
        job, left = entry = order.choice(running)
        reports += 1
        if not schedule.record(job, left.pop(0)):
            running.remove(entry)
    return schedule


def _reports(run, outcome):
    metrics = outcome(run.params["lr_decay"], run.seed, run.data.samples_per_task is not None)
    if metrics is None:
        return [Progress(error="the loss became nan")]
    rows = matrix(*metrics)
    return [Progress(measurements=Measurements(validation=rows[:n]), finished=n == 2) for n in (1, 2)]


def story(sweep):
    """All that a race decided and measured."""
    return [
        (t.params, t.state, t.means, {(r.samples_per_task, r.seed, r.state) for r in t.runs})
        for t in sweep.trials.values()
    ]


def cost(sweep, course=COURSE):
    return sum(course.cost(run.samples_per_task) for trial in sweep.trials.values() for run in trial.runs)
