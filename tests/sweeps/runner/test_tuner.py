"""Jobs on Ray Tune. These tests share one Ray, but each sweep still starts workers of its own."""

import os
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from unittest import mock

import pytest
import ray

import sweep
from sweep.display.live import LiveView
from sweep.runner import dispatch, tuner
from sweep.runner.session import Session, local_session, quiet_ray
from sweep.schedule.schedule import Schedule
from sweep.spec import Resources
from tests.commands import wait_until
from tests.sweeps.in_process import with_runner, without_mlflow
from tests.sweeps.search.scripted import peak, queue_of, reports_of, unstarted
from tests.sweeps.toy import logged, toy_spec


@pytest.fixture(scope="module")
def shared_ray(tmp_path_factory):
    log = tmp_path_factory.mktemp("ray") / "log"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOY_LOG", str(log))  # workers inherit the environment that Ray was started in
        with quiet_ray(), local_session(Resources()) as session:
            yield SimpleNamespace(session=replace(session, outlasts_the_launch=True), log=log)


@pytest.fixture
def log(shared_ray):
    """Sweeps run on the shared Ray. Gives the file that the toy method logs to."""

    def runner(sweep_inputs):
        return tuner.TuneRunner(shared_ray.session, sweep_inputs, LiveView().warn)

    shared_ray.log.unlink(missing_ok=True)
    with with_runner(runner), without_mlflow():
        yield shared_ray.log


def test_a_second_ray_is_not_joined(shared_ray, tmp_path):
    with without_mlflow(), pytest.raises(sweep.InputError, match="Ray is already running"):
        sweep.sweep(toy_spec(tmp_path), out=tmp_path / "out", address="auto", quiet=True)


@pytest.mark.system
def test_the_callers_ray_is_used_and_left_as_it_was_also_by_a_sweep_that_stops(shared_ray, tmp_path):
    failing = toy_spec(
        tmp_path / "failing", params={"fault": "raise", "seconds_a_task": 1}, search={"trials": 30}
    )
    with without_mlflow():
        with pytest.raises(sweep.SweepError, match="for one reason"):
            sweep.sweep(failing, out=tmp_path / "failed", quiet=True)
        wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 30)
        [trial] = sweep.sweep(toy_spec(tmp_path), out=tmp_path / "out", trials=1, quiet=True).trials
    assert trial.validation == sweep.train(toy_spec(tmp_path), quiet=True).validation
    assert ray.get(ray.put("still here")) == "still here"


def test_failures_stop_the_sweep_and_a_wait_is_announced_ever_more_rarely(log, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(dispatch, "_SILENCE_SECONDS", 0.01)
    spec = toy_spec(tmp_path, params={"fault": "raise"}, search={"trials": 30, "max_concurrent": 1})
    with pytest.raises(sweep.SweepError, match="for one reason: RuntimeError: the toy was told to fail"):
        sweep.sweep(spec, out=tmp_path / "out", quiet=True)
    assert len(sweep.status(tmp_path / "out").trials) < 30
    assert max(Counter(str(line["params"]) for line in logged(log)).values()) == 1  # none was tried again

    warning = r"no trial has run for \d+ s\. Either a worker is slow to start, or no node has 1 CPU and 0 GPU"
    # Doubling gives 16 warnings in five minutes. Without it, there would be ten a second.
    assert 1 <= len(re.findall(warning, capsys.readouterr().err)) <= 16


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two trials at a time")
@pytest.mark.system
def test_workers_are_reused_and_share_one_pretraining_and_one_copy_of_the_data(log, tmp_path):
    shutil.copy(Path(__file__).parents[1] / "mapped_method.py", tmp_path)
    settings = {"protocol": {"pretrain_epochs": 1}, "params": {"seconds_a_task": 0.3}}
    search = {"trials": 6, "pruner": "none", "max_concurrent": 2}
    spec = toy_spec(tmp_path, method="mapped_method:Mapped", search=search, **settings)
    trials = sweep.sweep(spec, out=tmp_path / "out", quiet=True).trials
    assert [trial.error for trial in trials] == [None] * 6
    assert [line["task"] for line in logged(log)].count("pretraining") == 1
    assert len({line["worker"] for line in logged(log)}) <= 3

    alone = {"method": "toy_method:Toy", "params": trials[5].params | {"seconds_a_task": 0}}
    assert sweep.train(spec, overrides=alone, quiet=True).validation == trials[5].validation
    assert trials[5].validation.first_scored_task == 2

    [confirmed] = (
        t for t in sweep.confirm(tmp_path / "out", top=1, seeds=2, quiet=True).trials if not t.number
    )
    tests = [sweep.train(spec, overrides=alone | {"params": {}, "seed": s}, quiet=True).test for s in (1, 2)]
    assert confirmed.test.average_accuracy.mean == fmean(test.average_accuracy for test in tests)


@pytest.mark.soak
def test_a_run_that_loses_its_worker_in_each_task_still_finishes(log, tmp_path):
    spec = toy_spec(tmp_path, space={"fault": ["none", "preempted"]}, search={"sampler": "grid"})
    first, preempted = sweep.sweep(spec, out=tmp_path / "out", quiet=True).trials
    assert (preempted.error, preempted.validation) == (None, first.validation)
    assert len({line["worker"] for line in logged(log) if line["params"]["fault"] == "preempted"}) == 6


def test_no_wait_is_announced_between_two_short_runs(monkeypatch):
    now, warn, history = mock.Mock(return_value=0.0), mock.Mock(), unstarted()
    monkeypatch.setattr(dispatch, "time", mock.Mock(monotonic=now))
    handing_out = dispatch.Dispatch(
        Schedule([queue_of(history)]), Session(lambda _: 1, Resources(gpus=0)), history.spec, warn
    )
    for seconds in range(20, 200, 20):
        handing_out.start("key")
        now.return_value = seconds
        handing_out.report("key", reports_of(handing_out.running["key"].job.run, peak)[-1])
        handing_out.check_health(at_work=False)
    warn.assert_not_called()
    now.return_value += 31
    handing_out.check_health(at_work=False)
    warn.assert_called_once()


@pytest.mark.system
def test_a_trial_that_keeps_killing_its_worker_fails_alone(log, tmp_path):
    spec = toy_spec(tmp_path, space={"fault": ["die", "idle"]}, search={"sampler": "grid"})
    trials = sweep.sweep(spec, out=tmp_path / "out", quiet=True).trials
    assert [trial.state for trial in trials] == ["complete", "failed", "complete"]
    assert "its worker died 4 times" in trials[1].error
