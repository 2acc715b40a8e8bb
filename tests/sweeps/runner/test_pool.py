"""Runs that share a stand-in GPU: how many there are, and what one's failure does to the others."""

import json
import os
import signal
import time
from contextlib import closing
from dataclasses import replace

import pytest
import torch
import torch._dynamo  # an optimiser imports it, which would take each fork seconds

from instaparam_core.methods.finetune import Finetune
from sweep.runner.jobs import SweepInputs
from sweep.runner.pool import Pool
from sweep.runner.room import MOST_RUNS, RUNS_A_PROCESS, Room
from sweep.spec import load_spec
from sweep.store.checkpoints import Checkpoints
from tests.core.builders import digits
from tests.stand_in_gpu import stand_in_gpu
from tests.sweeps.records import job_of

SETTINGS = {"method": "finetune", "params": {"backbone": "mlp", "width": 8, "flip": True}}
SETTINGS |= {"data.tasks": 3, "data.samples_per_task": 50}
FAULTY = 2
"""The seed of the run that meets a fault."""


class Card:
    """Runs a job for each seed to its end, as the driver would have it."""

    def __init__(self, folder, monkeypatch, state):
        self.state, self.folder, self.fault = state, folder, lambda learner: None
        begin_task = Finetune.begin_task

        def logging(learner, task):
            with (folder / "log").open("a") as log:
                print(json.dumps({"seed": learner.seed, "task": task, "process": os.getpid()}), file=log)
            begin_task(learner, task)
            if learner.seed == FAULTY and task == 1:
                self.fault(learner)

        monkeypatch.setattr(Finetune, "begin_task", logging)

    def run(self, seeds=range(5), room=None, going_on=lambda seed, progress: True, **settings):
        (self.folder / "log").write_text("")
        spec = load_spec("digits", SETTINGS | settings, searching=False)
        jobs = {job.name: job for job in (job_of(spec.changed(seed=seed)) for seed in seeds)}
        sweep_inputs = SweepInputs(spec, digits(), Checkpoints(str(self.folder / str(time.time_ns()))))
        ends, self.crowds = {}, []
        with closing(Pool([sweep_inputs], self.folder, room or Room(MOST_RUNS, cores=8))) as pool:
            for job in jobs.values():
                pool.add(replace(job, on_gpu=True))

            def start_and_count(start=pool._start_those_that_fit):
                start()
                self.crowds.append({run.job.run.seed for run in pool._started})

            pool._start_those_that_fit = start_and_count
            while len(ends) < len(jobs):
                for name, progress in pool.reports(1).items():
                    seed = jobs[name].run.seed
                    goes_on = not (progress.finished or progress.error) and going_on(seed, progress)
                    pool.answer(name, going_on=goes_on)
                    ends |= {} if goes_on else {seed: progress}
        return dict(sorted(ends.items()))

    def begun(self, **wanted):
        lines = map(json.loads, (self.folder / "log").read_text().splitlines())
        return [line for line in lines if line.items() >= wanted.items()]


@pytest.fixture
def card(tmp_path, monkeypatch):
    with stand_in_gpu() as state:
        yield Card(tmp_path, monkeypatch, state)


def matrices(ends, without=()):
    return {
        seed: end.error or end.measurements.validation for seed, end in ends.items() if seed not in without
    }


def test_as_many_runs_share_a_process_as_the_memory_holds_and_each_ends_as_it_does_alone(card):
    alone = card.run(room=Room())
    assert max(map(len, card.crowds)) == 1
    card.state.run_bytes = card.state.free_bytes // 4
    began = time.perf_counter()
    together = card.run()
    seconds = time.perf_counter() - began
    assert (len(card.crowds[0]), max(map(len, card.crowds))) == (1, 3)  # the first is measured alone
    assert len({line["process"] for line in card.begun()}) == 1
    assert matrices(together) == matrices(alone)
    assert len({str(matrix) for matrix in matrices(alone).values()}) == 5

    measured = [end.measurements for end in together.values()]
    assert {(m.gpu, m.gpu_memory_bytes, m.not_captured) for m in measured} == {("Stand-in GPU", 2**32, None)}
    assert 0 < sum(m.cpu_seconds for m in measured) < seconds  # each second of the card is counted once


@pytest.mark.parametrize(("cores", "processes"), [(1, 1), (2, 2), (8, 3)])
def test_a_full_process_is_joined_by_another_as_far_as_there_are_cores(card, cores, processes):
    seeds = range(2 * RUNS_A_PROCESS + 1)
    began = time.perf_counter()
    ends = card.run(seeds, Room(MOST_RUNS, cores))
    assert sum(end.measurements.cpu_seconds for end in ends.values()) < time.perf_counter() - began
    assert max(map(len, card.crowds)) == len(seeds)
    assert len({line["process"] for line in card.begun()}) == processes
    assert all(end.finished for end in ends.values())


def test_runs_under_a_time_limit_have_a_process_each_and_no_more_than_there_are_cores(card):
    card.fault = lambda _: time.sleep(600)
    ends = card.run(range(3), Room(MOST_RUNS, cores=2), **{"search.trial_timeout_seconds": 12})
    assert [end.finished for end in ends.values()] == [True, True, False]
    assert ends[FAULTY].exceeded_seconds == 12
    assert max(map(len, card.crowds)) == 2
    assert len({line["process"] for line in card.begun()}) == 3


def test_a_run_that_raises_diverges_or_is_stopped_leaves_the_others_alone(card):
    expected = matrices(card.run(), without=[FAULTY])
    faults = {
        "ZeroDivisionError": lambda _: 1 / 0,
        "the loss became nan in batch 1 of task 2": lambda made: made.heads[1].weight.data.fill_(torch.nan),
    }
    for said, card.fault in faults.items():
        ends = card.run(room=Room(MOST_RUNS), going_on=lambda seed, _: seed != 3)
        assert said in ends[FAULTY].error
        assert matrices(ends, without=[FAULTY]) == expected | {3: expected[3][:1]}
        assert len({line["process"] for line in card.begun()}) == 1
        assert [len(card.begun(seed=seed)) for seed in range(5)] == [3, 3, 2, 1, 3]


def out_of_memory(_):
    raise torch.OutOfMemoryError("CUDA out of memory")


def test_a_run_that_is_out_of_memory_goes_on_from_its_checkpoint_with_fewer_neighbours(card):
    expected = matrices(card.run())
    card.fault = lambda made: len(card.begun(seed=FAULTY, task=1)) > 1 or out_of_memory(made)
    assert matrices(card.run()) == expected
    assert [line["task"] for line in card.begun(seed=FAULTY)] == [0, 1, 1, 2]
    crowds = [len(crowd) if FAULTY in crowd else 0 for crowd in card.crowds]
    assert (max(crowds), [size for size in crowds if size][-1] <= 2) == (5, True)


def test_a_run_that_never_fits_fails_only_once_it_has_had_the_card_to_itself(card):
    expected, card.fault = matrices(card.run(), without=[FAULTY]), out_of_memory
    ends = card.run()
    assert "out of memory" in ends[FAULTY].error
    assert matrices(ends, without=[FAULTY]) == expected
    assert [crowd for crowd in card.crowds if FAULTY in crowd][-1] == {FAULTY}


@pytest.mark.parametrize("fault", ["a CUDA error", "a crash"])
def test_after_a_fault_of_the_process_only_the_run_that_causes_it_is_blamed(card, fault, monkeypatch):
    def end_task(learner, task):  # a kernel's error comes out in whichever run next waits for the card
        torch.cuda.synchronize()

    expected = matrices(card.run(), without=[FAULTY])
    monkeypatch.setattr(Finetune, "end_task", end_task)
    if fault == "a crash":
        card.fault = lambda _: os.kill(os.getpid(), signal.SIGSEGV)
    else:
        card.fault = lambda _: setattr(card.state, "failed", True)
    ends = card.run()
    assert matrices(ends, without=[FAULTY]) == expected
    assert ("further, the last by SIGSEGV" if fault == "a crash" else "illegal memory") in ends[FAULTY].error
    assert len(card.begun(seed=FAULTY, task=0)) == 1


@pytest.mark.parametrize("call", ["replay", "capture_end"])
def test_a_run_whose_graph_breaks_the_process_ends_in_plain_steps(card, call, monkeypatch):
    def fail(_):
        card.state.failed = call == "replay"
        raise RuntimeError("CUDA error")

    expected = matrices(card.run(range(2)))
    monkeypatch.setattr(torch.cuda.CUDAGraph, call, fail)
    monkeypatch.setattr(Finetune, "end_task", lambda *_: torch.cuda.synchronize())
    assert matrices(card.run(range(2))) == expected
    assert len({line["process"] for line in card.begun(seed=0)}) == 2


def test_runs_that_are_out_of_memory_together_are_all_put_back(card, monkeypatch):
    def begin_task(learner, task, logging=Finetune.begin_task):
        logging(learner, task)
        if task == 2 and len(card.begun(seed=learner.seed, task=2)) == 1:
            out_of_memory(learner)

    monkeypatch.setattr(Finetune, "begin_task", begin_task)
    ends = card.run(range(2), **{"resources.capture": False})
    assert [end.error for end in ends.values()] == [None, None]
