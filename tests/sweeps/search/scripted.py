"""Races whose runs are not trained: a function gives each one's accuracy and forgetting."""

import random
from dataclasses import replace
from unittest import mock

from instaparam_core.measurements import Measurements
from sweep.runner.jobs import Progress
from sweep.schedule.recorder import Recorder
from sweep.schedule.run_queue import RunQueue
from sweep.schedule.schedule import Schedule
from sweep.search.choice import searcher_for
from sweep.search.lengths import StreamLengths
from sweep.spec import load_spec
from sweep.store.checkpoints import Checkpoints
from sweep.store.directory import SweepDirectory
from tests.sweeps.reports.fabricated import matrix, results

LENGTHS = StreamLengths(full=900, short=100)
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


class _Unwritten(SweepDirectory):
    write_trial = write_run = write_round = read_run = staticmethod(lambda *_: None)


def unstarted(*overrides):
    blank = results()
    directory = _Unwritten("made-up")
    return replace(blank, directory=directory, spec=load_spec(SPEC, overrides, searching=True))


def queue_of(sweep, lengths=LENGTHS):
    """As a launch begins it, for which the runs that were left running are waiting."""

    def stopped(trial):
        runs = (run.changed(state="waiting") if run.state == "running" else run for run in trial.runs)
        return replace(trial, runs=tuple(runs))

    sweep = replace(sweep, trials={number: stopped(trial) for number, trial in sweep.trials.items()})
    searcher, seconds = searcher_for(sweep, lengths), sweep.spec.search.time_budget_seconds
    return RunQueue(Recorder(sweep), searcher, mock.Mock(Checkpoints), seconds)


def race(sweep, outcome=peak, *, slots=1, stop_after=None, lengths=LENGTHS, **search):
    """Goes on with `sweep`. With several slots, reports come in a random order. None is a diverged run."""
    if search.keys() & {"budget", "trials"}:
        search = {"budget": None, "trials": None} | search
    queue = queue_of(
        replace(sweep, spec=sweep.spec.changed(search=sweep.spec.search.changed(**search))), lengths
    )
    schedule = Schedule([queue])
    running, order, reports = [], random.Random(slots), 0
    while reports != stop_after:
        while len(running) < slots and (job := schedule.next_job()):
            running.append((job, reports_of(job.run, outcome)))
        if not running:
            assert schedule.exhausted
            break
        job, left = entry = order.choice(running)
        reports += 1
        if not schedule.record(job, left.pop(0)):
            running.remove(entry)
    return queue.results


def reports_of(run, outcome):
    metrics = outcome(run.params["lr_decay"], run.seed, run.data.samples_per_task is not None)
    if metrics is None:
        return [Progress(error="the loss became nan", diverged=True)]
    rows = matrix(*metrics)
    return [Progress(measurements=Measurements(validation=rows[:n]), finished=n == 2) for n in (1, 2)]


def story(sweep):
    """All that a race decided and measured."""
    return [
        (t.params, t.state, t.means, {(r.short_length, r.seed, r.state) for r in t.runs})
        for t in sweep.trials.values()
    ]


def cost(sweep, lengths=LENGTHS):
    return sum(lengths.cost(run.short_length) for trial in sweep.trials.values() for run in trial.runs)
