"""The trainable, driven as Tune drives it. Its runs are forks of the test's own process."""

import os
import pickle
import signal
import time
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import pytest
import torch

from instaparam_core.methods.finetune import Finetune
from sweep.runner import gpu_shares, trainable, worker
from sweep.runner.gpu_shares import GpuClock, on_the_card
from sweep.runner.run_process import start_run
from tests.stand_in_gpu import EXCLUSIVE, FULL, stand_in_gpu
from tests.sweeps.runner.faulty_gpus import SeedJobs


@pytest.fixture
def jobs(tmp_path):
    return SeedJobs(tmp_path, range(2))


@pytest.fixture
def attempt(jobs, tmp_path, monkeypatch):
    """Gives all the reports of a job. One trainable serves all calls."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setattr(trainable.ray, "get_runtime_context", lambda: mock.Mock(get_node_id=lambda: "a node"))
    reused = object.__new__(trainable.JobTrainable)

    def attempt(job, gpus=0, pruner="median"):
        config = {"job": pickle.dumps(replace(job, on_gpu=bool(gpus))), "cpus": 1, "gpus": gpus}
        assert reused.default_resource_request(config).required_resources.get("GPU", 0) == gpus
        if vars(reused):
            reused.reset_config(config)
        else:
            spec = jobs.inputs.spec.changed(search=jobs.inputs.spec.search.changed(pruner=pruner))
            reused.setup(config, [jobs.inputs._replace(spec=spec)], tmp_path)
        reports = []
        while not (reports and reports[-1].is_the_last):
            reports.append(pickle.loads(reused.step()["progress"]))
        return reports

    yield attempt
    reused.cleanup()


def test_each_job_has_a_new_process_without_gpus_and_reports_each_task(attempt, jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Finetune, "end_task", lambda *_: print(os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"])
    )
    first, second = jobs.next_job(), jobs.next_job()
    reports = attempt(first) + attempt(second)
    assert [(len(each.measurements.validation), each.finished) for each in reports] == [
        (1, False),
        (2, True),
    ] * 2
    assert len({int(each.output) for each in reports} - {os.getpid()}) == 2
    assert {each.node for each in reports} == {"a node"}

    here = start_run(second, SeedJobs(tmp_path, []).inputs)
    steps = [here.step().measurements.validation for _ in range(2)]
    assert steps == [each.measurements.validation for each in reports[2:]]


@pytest.mark.parametrize("ending", ["finished", "error", "setback"])
def test_quick_tasks_come_in_one_report_however_the_run_ends(attempt, jobs, monkeypatch, ending):
    def begin_task(learner, task):
        print(task)
        if task and ending != "finished":
            FAULTS[None if ending == "error" else "died"](None)

    monkeypatch.setattr(worker, "_SECONDS_BETWEEN_REPORTS", 600)
    monkeypatch.setattr(Finetune, "begin_task", begin_task)
    [report] = attempt(jobs.next_job(), pruner="none")
    assert getattr(report, ending)
    assert (len(report.measurements.validation), report.output) == (1 + report.finished, "0\n1\n")


def test_a_quick_task_is_reported_while_a_slow_one_lasts(attempt, jobs, monkeypatch):
    monkeypatch.setattr(worker, "_SECONDS_BETWEEN_REPORTS", 0.3)
    monkeypatch.setattr(Finetune, "begin_task", lambda _, task: time.sleep(1.5 * task))
    reports = attempt(jobs.next_job(), pruner="none")
    assert [len(each.measurements.validation) for each in reports] == [1, 2]


def test_a_run_on_a_gpu_reports_its_memory_and_the_cards(attempt, jobs):
    with stand_in_gpu() as card:
        first, last = attempt(jobs.next_job(), gpus=0.25, pruner="none")
    assert first.saved  # so that it can be moved
    assert (last.finished, last.gpu_memory) == (True, (card.run_bytes, card.free_bytes))


def _out_of_memory(card):
    raise torch.OutOfMemoryError("CUDA out of memory")


def _illegal_access(card):
    card.failed = True
    torch.cuda.synchronize()


FAULTS = {
    "out_of_gpu_memory": _out_of_memory,
    "crowded_out": _out_of_memory,
    "gpu_error": _illegal_access,
    "died": lambda card: os.kill(os.getpid(), signal.SIGSEGV),
    "stopped": lambda card: os.kill(os.getpid(), signal.SIGTERM),
    None: lambda card: 1 / 0,
}


@pytest.mark.parametrize("setback", FAULTS)
def test_a_fault_is_named_and_does_not_reach_the_next_run(attempt, jobs, monkeypatch, setback):
    with stand_in_gpu() as card:
        card.free_bytes //= 3 if setback == "crowded_out" else 1
        monkeypatch.setattr(Finetune, "end_task", lambda learner, _: learner.seed or FAULTS[setback](card))
        [ended] = attempt(jobs.next_job(), gpus=1)
        assert (ended.setback, ended.finished) == (setback, False)
        assert attempt(jobs.next_job(), gpus=1)[-1].finished


def test_a_card_that_refuses_a_context_is_told_from_a_dead_one(attempt, jobs):
    job = jobs.next_job()
    with stand_in_gpu() as card:
        for card.refusal, setback in ((EXCLUSIVE, "gpu_taken"), (FULL, "gpu_taken"), ("lost", "gpu_dead")):
            assert [each.setback for each in attempt(job, gpus=1)] == [setback]


@contextmanager
def _broken_capture(*_, **__):
    yield
    raise RuntimeError("CUDA error: operation failed due to a previous error during capture")


def test_a_run_whose_graph_cannot_be_recorded_can_end_in_plain_steps(attempt, jobs, monkeypatch):
    job = jobs.next_job()
    plain = replace(job, run=job.run.changed(resources=job.run.resources.changed(capture=False)))
    with stand_in_gpu():
        monkeypatch.setattr(torch.cuda, "graph", _broken_capture)
        assert attempt(job, gpus=1)[-1].setback == "gpu_error"
        assert attempt(plain, gpus=1)[-1].finished


def test_the_time_of_a_card_is_divided_among_the_live_runs_on_it(tmp_path, monkeypatch):
    now = mock.Mock(return_value=0)
    monkeypatch.setattr(gpu_shares.time, "perf_counter", now)
    with on_the_card(tmp_path) as folder:
        clock, readings = GpuClock(folder), []
        (folder / str(2**22 + 1)).touch()  # left by a process that was killed
        for change in ("touch", "unlink", "exists"):
            getattr(folder / str(os.getppid()), change)()
            readings.append(clock())
            now.return_value += 10
    assert [*readings, clock()] == [0, 5, 15, 25]
