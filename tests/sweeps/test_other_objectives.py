"""Other objectives than forgetting, in every output. The toy logs |lr − 0.003| as `distance`."""

import csv
import io
import json

import pytest

import sweep
from sweep.spec import load_spec
from tests.commands import instaparam
from tests.sweeps.in_process import in_process
from tests.sweeps.reports.fabricated import words
from tests.sweeps.toy import sweep_in_process, toy_spec
from tests.sweeps.tracking.fabricated import history, runs_of

QUICK = {"source": "digits", "tasks": 3, "samples_per_task": 90}
RATES = {"lr": [1e-9, 1e-5, 0.0025, 0.02, 0.05, 0.08]}


def swept(folder, objective, pruner="race", data=QUICK):
    spec = toy_spec(
        folder, data=data, space=RATES, objective=objective, search={"pruner": pruner, "trials": 7}
    )
    return sweep_in_process(spec, folder / "out")


def winning_rate(results):
    return results.trials[results.winner].params["lr"]


@pytest.mark.parametrize("pruner", ["race", "median", "none"])
@pytest.mark.parametrize(("direction", "rate"), [("minimize", 0.0025), ("maximize", 0.08)])
def test_a_logged_value_is_the_objective_and_pruning_follows_it(tmp_path, pruner, direction, rate):
    results = swept(tmp_path, {direction: "distance"}, pruner)
    assert winning_rate(results) == rate
    assert (results.states["pruned"] > 0) == (pruner != "none")


def test_a_threshold_holds_for_any_objective(tmp_path):
    assert winning_rate(swept(tmp_path / "free", {"minimize": "errors"}, "none")) >= 0.02
    assert winning_rate(swept(tmp_path / "idle", {"maximize": "errors"}, "none")) <= 1e-5
    bound = swept(tmp_path / "bound", {"maximize": "errors", "min_accuracy": 0.85}, "none")
    assert 0.0025 <= winning_rate(bound) <= 0.01


def test_costs_can_be_the_objective(tmp_path):
    spec = {"data": {"source": "digits", "tasks": 2, "samples_per_task": 20}, "method": "replay"}
    spec |= {"params": {"width": 8}, "space": {"width": [4, 8], "buffer_size": [5, 50]}}
    for name, expected in [("stored_bytes", {"buffer_size": 5}), ("parameter_count", {"width": 4})]:
        overrides = ["search.sampler=grid", f"objective.minimize={name}"]
        results = sweep_in_process(spec, tmp_path / "out", overrides)
        assert expected.items() <= results.trials[results.winner].params.items()
    results = sweep_in_process(
        spec, tmp_path / "out", ["search.sampler=grid", "objective.minimize=cpu_seconds"]
    )
    assert results.winner == min(results.trials, key=lambda number: results.trials[number].cpu_seconds)


def test_every_output_shows_a_logged_objective(tmp_path, quick_pictures):
    results, out = swept(tmp_path, {"minimize": "distance"}), tmp_path / "out"
    best, mean = results.winner, pytest.approx(0.0005)
    assert f"trial {best} has the lowest distance." in instaparam("status", out).stdout
    assert sweep.status(out).trials[best].means["distance"] == mean
    assert sweep.status(out).study().trials[best].values[1] == mean
    assert (
        float(list(csv.DictReader(io.StringIO(sweep.export(out, format="csv"))))[best]["mean.distance"])
        == mean
    )
    assert json.loads(sweep.export(out, format="json"))["origin"]["training"]["distance"] == mean
    assert "| distance (logged) |" in sweep.export(out, format="markdown")

    with in_process():
        confirmed = sweep.confirm(out, top=2, seeds=2, quiet=True)
    assert (confirmed.winner, confirmed.trials[0].validation.distance.mean) == (best, mean)
    assert "In training, its distance is better (-0.0065 " in confirmed.verdict
    assert "Accuracy against distance. Up and to the left" in words(sweep.report(out).read_text())

    sweep.sync(out)
    client, _, runs = runs_of(out)
    assert runs[best].data.metrics["mean/distance"] == mean
    logged = [point for task in results.trials[best].measurements.logged for point in task["errors"]]
    assert history(client, runs[best], "logged/errors") == logged
    assert [batch for batch, _ in logged] == list(range(1, 28))


@pytest.mark.parametrize("name", ["distance", "cpu_seconds"])
def test_a_logged_value_or_a_cost_is_never_a_test_score(tmp_path, name):
    swept(tmp_path, {"minimize": name}, "none")
    with in_process():
        printed = instaparam("confirm", out := tmp_path / "out", "--top", 2, "--seeds", 2).stdout
        varied = sweep.confirm(out, seeds=2, vary="lr", quiet=True)
    trials = sweep.status(out).confirmation.trials
    tests = [own for t in trials for own in (t.test, t.test_minus_trial_0)] + [v.test for v in varied.values]
    assert [own for own in tests if hasattr(own, name)] == []
    assert trials[0].training[name] == getattr(trials[0].validation, name)
    origin = json.loads(sweep.export(out, format="json"))["origin"]
    assert (name in origin["validation"], name in origin["training"]) == (False, True)
    confirmed = origin["confirmed"]
    assert (name in confirmed["test"], name in confirmed["training"]) == (False, True)

    label = {"cpu_seconds": "compute time"}.get(name, name)
    on_test, _, in_training = printed.partition("\nTest scores, which")[2].partition("Measured in training")
    assert (label in on_test, label in in_training) == (False, True)
    assert f"wins by its {label} in training" in " ".join(printed.split())
    assert f"{label} come from training, and not from test data" in sweep.export(out, format="markdown")


def test_a_sweep_on_one_task_is_confirmed_exported_and_reported(tmp_path):
    data, out = {"source": "digits", "tasks": 1, "samples_per_task": 270}, tmp_path / "out"
    results = swept(tmp_path, {"maximize": "average_accuracy"}, data=data)
    assert results.trials[results.winner].means["average_accuracy"] > 0.8
    assert "forgetting" not in instaparam("status", out).stdout
    with in_process():
        assert "forgetting" not in instaparam("confirm", out, "--top", 1, "--seeds", 2).stdout
    assert "Accuracy against compute time" in sweep.report(out).read_text()
    assert "forgetting" not in sweep.export(out, format="latex")
    sweep.export(out, tmp_path / "export/best.yaml")
    assert (
        sweep.train(tmp_path / "export/best.yaml", quiet=True).validation
        == results.trials[results.winner].scores
    )


def test_a_name_that_is_never_logged_stops_the_sweep_and_loses_nothing(tmp_path):
    with pytest.raises(sweep.SweepError, match=r"no run has a value of distnace\. Did you mean distance\?"):
        swept(tmp_path, {"minimize": "distnace"})
    begun = sweep.status(tmp_path / "out").trials
    assert sum(run.state == "complete" for trial in begun for run in trial.runs) < 4
    results = swept(tmp_path, {"minimize": "distance"})
    assert (winning_rate(results), results.trials[0].scores) == (0.0025, begun[0].validation)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            ["objective.maximize=accuracy"],
            "instaparam has no value of that name. Did you mean average_accuracy",
        ),
        (
            ["objective={minimize: cpu_seconds, maximize: stored_bytes}"],
            "give minimize or maximize, not both",
        ),
        (["data.tasks=1"], "average_forgetting takes two scored tasks. With fewer, name another objective"),
        (
            ["data.tasks=1", "objective.maximize=backward_transfer"],
            "backward_transfer takes two scored tasks",
        ),
    ],
)
def test_an_objective_that_cannot_be_had_is_refused(settings, message):
    with pytest.raises(sweep.InputError, match=message):
        load_spec("digits", settings, searching=True)


@pytest.mark.parametrize(
    ("written", "flags", "expected"),
    [
        ({}, [], {"minimize": "average_forgetting", "accuracy_within": 0.01}),
        ({"minimize": "average_forgetting"}, [], {"minimize": "average_forgetting", "accuracy_within": 0.01}),
        ({"accuracy_within": 0.02}, ["maximize=learning_accuracy"], {"maximize": "learning_accuracy"}),
        ({"minimize": "cpu_seconds"}, ["min_accuracy=0.5"], {"minimize": "cpu_seconds", "min_accuracy": 0.5}),
        ({}, ["min_accuracy=0.5", "minimize=cpu_seconds"], {"minimize": "cpu_seconds", "min_accuracy": 0.5}),
    ],
)
def test_only_forgetting_has_a_threshold_unasked(written, flags, expected):
    spec = {"data": {"source": "digits"}, "objective": written}
    objective = load_spec(spec, [f"objective.{flag}" for flag in flags], searching=True).objective
    assert objective.model_dump(exclude_none=True) == expected
