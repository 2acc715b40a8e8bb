import json
import os
import shutil
import signal
import threading
from statistics import fmean
from unittest import mock

import numpy as np
import pytest
import yaml
from scipy import stats

import sweep
from sweep.commands import fresh_seeds
from sweep.results import Results
from sweep.results.comparison import estimate
from sweep.results.quantities import Quantity
from sweep.results.verdict import confirmation_of
from sweep.schedule.recorder import Recorder
from sweep.schedule.run_queue import RunQueue
from sweep.schedule.schedule import Schedule
from sweep.search.fresh_seeds import FreshSeeds, fresh_requests
from sweep.store.code_record import CodeRecord
from tests.commands import instaparam, wait_until
from tests.sweeps.in_process import without_mlflow, without_ray
from tests.sweeps.records import trial_of, write_trial
from tests.sweeps.reports import fabricated
from tests.sweeps.toy import logged, mlflow_runs, sweep_in_process, toy_spec

FLAGS = ["--top", 2, "--seeds", 3, "--fresh-class-orders", "--set", "data.samples_per_task=null"]


@pytest.fixture(scope="module")
def confirmed(tmp_path_factory):
    """A sweep on two short tasks, confirmed on the whole stream. The confirmation is interrupted once."""
    folder = tmp_path_factory.mktemp("confirm")
    data = {"source": "digits", "samples_per_task": 50}
    spec = toy_spec(folder, data=data, protocol={"tune_tasks": 2}, params={"decay": 0.3})
    results = sweep_in_process(spec, folder / "out")
    assert 0 not in results.standings.order[:2]

    (folder / "gate").touch()
    env = {"TOY_LOG": str(folder / "log"), "TOY_GATE": str(folder / "gate")}

    def press_ctrl_c_at_the_gate():
        wait_until(lambda: any(line["task"] == 2 for line in logged(folder / "log")))
        os.kill(os.getpid(), signal.SIGINT)

    with mock.patch.dict(os.environ, env), without_ray(), fabricated.undrawn():
        threading.Thread(target=press_ctrl_c_at_the_gate, daemon=True).start()
        with without_mlflow():
            assert (
                "The same command resumes" in instaparam("confirm", folder / "out", *FLAGS, expect=130).stderr
            )
        (folder / "gate").unlink()
        return folder / "out", json.loads(instaparam("confirm", folder / "out", *FLAGS, "--json").stdout)


def fresh_runs(directory, number):
    params = sweep.status(directory).trials[number].params
    overrides = {f"params.{name}": value for name, value in params.items()} | {"data.samples_per_task": None}
    return [
        sweep.train(
            directory / "spec.yaml", overrides=overrides | {"seed": s, "data.class_order_seed": s}, quiet=True
        )
        for s in (1, 2, 3)
    ]


def test_the_metrics_are_those_of_single_runs_and_the_intervals_scipys(confirmed):
    directory, outcome = confirmed
    assert outcome["seeds"] == [1, 2, 3]
    assert {t["number"] for t in outcome["trials"]} == {0, *Results.read(directory).standings.order[:2]}
    winner = outcome["trials"][0]
    runs, baseline = fresh_runs(directory, outcome["winner"]), fresh_runs(directory, 0)
    assert len(runs[0].test.accuracy_matrix) == 5
    for metric in ("average_accuracy", "average_forgetting"):
        own, theirs = ([getattr(run.test, metric) for run in side] for side in (runs, baseline))
        assert winner["validation"][metric]["mean"] == fmean(getattr(run.validation, metric) for run in runs)
        assert winner["test"][metric]["mean"] == fmean(own)
        paired = winner["test_minus_trial_0"][metric]
        low, high = stats.ttest_rel(own, theirs).confidence_interval()
        assert paired["mean"] == pytest.approx((low + high) / 2)
        assert low - 0.04 < paired["low"] < low  # wider, by the noise of the test images
        test = winner["test"][metric]
        assert (test["low"], test["high"]) == pytest.approx(stats.ttest_1samp(own, 0).confidence_interval())


def test_an_interrupted_confirmation_goes_on_from_its_checkpoints(confirmed):
    log = logged(confirmed[0].parent / "log")
    assert sum(line["task"] == 0 for line in log) == 9
    first = next(line for line in log if line["task"] == 2)
    same_run = [
        line["task"] for line in log if (line["seed"], line["params"]) == (first["seed"], first["params"])
    ]
    assert same_run == [0, 1, 2, 2, 3, 4]


def test_each_run_is_in_mlflow_apart_from_the_trials(confirmed):
    runs = [run for run in mlflow_runs(confirmed[0])[1] if "confirms_trial" in run.data.tags]
    assert [run.info.status for run in runs] == ["FINISHED"] * 9
    assert all("confirm/test/average_accuracy" in run.data.metrics for run in runs)
    assert not any("average_forgetting" in run.data.metrics for run in runs)


def test_export_gives_the_confirmed_winner_as_it_was_confirmed(confirmed, tmp_path):
    directory = shutil.copytree(confirmed[0], tmp_path / "copy")
    results = Results.read(directory)
    other = next(
        c.trial for c in results.confirmation.contenders if c.trial not in (0, results.standings.best)
    )
    contenders = sorted(results.confirmation.contenders, key=lambda contender: contender.trial != other)
    results.directory.write_confirmation(
        results.confirmation.model_copy(update={"winner": other, "contenders": contenders})
    )
    exported = yaml.safe_load(sweep.export(directory))
    assert exported["params"] == results.trials[other].params
    assert {"samples_per_task", "tune_tasks"}.isdisjoint([*exported["data"], *exported["protocol"]])
    assert "over 3 seeds, each with a class order of its own, as the mean ± half" in sweep.export(
        directory, format="markdown"
    )


def test_the_choice_is_stored_before_a_test_label_is_read(confirmed, tmp_path, monkeypatch):
    directory = shutil.copytree(confirmed[0], tmp_path / "copy")
    shutil.rmtree(directory / "confirmations")

    def no_test_labels(*arguments):
        raise LookupError

    monkeypatch.setattr(fresh_seeds, "add_accuracies", no_test_labels)
    with without_mlflow(), pytest.raises(LookupError):
        sweep.confirm(directory, top=2, seeds=3, fresh_class_orders=True, overrides=FLAGS[-1:], quiet=True)
    results = Results.read(directory)
    assert results.confirmation.winner == confirmed[1]["winner"]
    assert not any(run.measurements.test for run in results.fresh_runs.values())
    assert not any(run.test for contender in results.confirmation.contenders for run in contender.runs)


def test_a_confirmation_that_the_sweep_has_outgrown_is_flagged_or_dropped(confirmed, tmp_path):
    directory = shutil.copytree(confirmed[0], tmp_path / "copy")
    results = Results.read(directory)
    assert results.confirmation_warning() is None
    perfect = results.trials[1].measurements.model_copy(update={"validation": [[0.5], [1.0, 1.0]]})
    better = results.trials[1].main_run.changed(name="better", measurements=perfect)
    write_trial(results.directory, trial_of(better, number=6))
    assert "has changed since `confirm` ran" in instaparam("export", directory).stderr

    winner = results.trials[results.winner]
    results.directory.write_trial(winner.record.changed(params=winner.params | {"lr": 0.123}))
    assert sweep.status(directory).confirmed is None


def test_runs_are_reused_only_for_the_same_code_and_test_images_and_if_whole(confirmed, tmp_path):
    results = Results.read(shutil.copytree(confirmed[0], tmp_path / "copy"))
    spec, test_images = results.confirmation.settings, results.confirmation.test_fingerprint

    def to_run(test_images=test_images, code=results.code):
        recorder = Recorder(Results.read(tmp_path / "copy").with_code(code), spec, test_images)
        queue = RunQueue(recorder, FreshSeeds(fresh_requests(spec, [0], 3, class_orders=True)), None)
        return [job.run.seed for job in iter(Schedule([queue]).next_job, None)]

    assert to_run() == []
    torn, failed, _ = results.trials[0].fresh_runs
    results.directory.predictions_file(torn.name).write_bytes(b"PK")
    results.directory.write_run(failed.changed(state="failed", error="no memory"))
    assert to_run() == [1, 2]
    assert to_run("other images") == to_run(code=CodeRecord(labels=["other code"])) == [1, 2, 3]


def test_what_a_terminal_is_told(confirmed):
    with without_mlflow():
        text = instaparam("confirm", confirmed[0], *FLAGS).stdout
    accuracy = confirmed[1]["trials"][0]["test"]["average_accuracy"]
    assert "{mean:.2f} [{low:.2f}, {high:.2f}]".format(**{k: 100 * v for k, v in accuracy.items()}) in text
    assert confirmed[1]["verdict"] in " ".join(text.splitlines())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": 1}, "at least 2"),
        ({"overrides": ["params.lr=1"]}, "confirm takes changes only to data, protocol"),
    ],
)
def test_bad_arguments_are_refused(confirmed, arguments, message):
    with pytest.raises(sweep.InputError, match=message):
        sweep.confirm(confirmed[0], **arguments)


@pytest.mark.parametrize("count", [2, 3, 10])
def test_an_estimate_agrees_with_scipy(count):
    values = np.random.RandomState(count).rand(count)
    metric = estimate(Quantity("loss", "loss"), values.tolist())
    assert metric.std == pytest.approx(stats.tstd(values))
    assert (metric.low, metric.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(0.95))


@pytest.mark.parametrize(
    ("accuracies", "words"),
    [
        ([0.62, 0.721, 0.82], "its accuracy is better (+2.03 [+1.89, +2.18] points)"),
        ([0.58, 0.679, 0.78], "its accuracy is worse"),
        ([0.65, 0.68, 0.81], "the difference in accuracy cannot be told from noise"),
    ],
)
def test_the_verdict_rests_on_paired_differences(accuracies, words):
    by_trial = {4: [(accuracy, 0) for accuracy in accuracies], 0: [(0.6, 0), (0.7, 0), (0.8, 0)]}
    searched = fabricated.results(*(fabricated.trial(0.9 if number == 2 else 0.5) for number in range(5)))
    verdict = confirmation_of(fabricated.confirmed(searched, by_trial)).verdict
    assert words in verdict
    assert "neither forgets" in verdict
    assert "trial 2, did not keep its lead" in verdict
