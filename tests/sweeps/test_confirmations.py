"""A sweep keeps each confirmation, and says how much its seeds can tell."""

import json
import shutil
from dataclasses import replace

import pytest
from scipy import stats

import sweep
from sweep.results import Results, verdict_of
from sweep.results.comparison import column, estimate
from sweep.results.quantities import ACCURACY, FORGETTING
from sweep.tracking import notes
from sweep.tracking.notes import sweep_description
from sweep.tracking.runs import planned_runs
from tests.commands import instaparam
from tests.sweeps.in_process import in_process
from tests.sweeps.reports.fabricated import confirmed, results, trial, undrawn, words
from tests.sweeps.store.test_format_1 import FIXTURE
from tests.sweeps.toy import sweep_in_process, toy_spec

OTHER = ["--top", 1, "--seeds", 2, "--set", "protocol.task_known=false"]


@pytest.fixture(autouse=True)
def _quickly(tmp_path, monkeypatch):
    """Renders no figure, and spares each launch the listing of the repository's files."""
    monkeypatch.chdir(tmp_path)
    with undrawn():
        yield


def exported(directory, **options):
    return json.loads(sweep.export(directory, format="json", **options))["origin"]["confirmed"]


def test_a_second_confirmation_leaves_the_first_and_every_output_names_the_one_it_uses(tmp_path):
    directory = tmp_path / "out"
    sweep_in_process(toy_spec(tmp_path), directory, ["search.trials=2", "data.samples_per_task=40"])
    with in_process():
        assert "Warning" not in instaparam("confirm", directory, *OTHER[:4]).stderr
        first = exported(directory)
        said = [instaparam("confirm", directory, *OTHER).stderr for _ in range(2)]
    assert list(Results.read(directory).confirmations) == [1, 2]
    assert (exported(directory)["confirmation"], exported(directory, confirmation=1)) == (2, first)
    assert exported(directory)["test"] != first["test"]

    said += [instaparam("status", directory).stdout, instaparam("export", directory).stderr]
    said += [words(sweep.report(directory).read_text()), notes.sweep_description(Results.read(directory))]
    said += [sweep.export(directory, format="latex").replace("\\_", "_")]
    for text in said:
        assert "from confirmation 2 (" in text
        assert "protocol.setting=class_incremental" in text
    assert "has 1 (" in instaparam("export", directory, "--confirmation", 3, expect=2).stderr


def test_the_confirmation_of_a_release_is_kept_too(tmp_path):
    directory = shutil.copytree(FIXTURE / "sweep", tmp_path / "sweep")
    before = exported(directory)
    with in_process():
        instaparam("confirm", directory, *OTHER)
    assert exported(directory, confirmation=1) == before != exported(directory)


def test_real_sweeps_of_unequal_size_get_paired_differences(tmp_path):
    space = {"lr": {"low": 0.01, "high": 0.1}, "fault": ["idle", "none"]}
    search = {
        "pruner": "none",
        "sampler": "random",
        "enqueue": [{"fault": "idle", "lr": n / 90} for n in range(1, 9)],
    }
    data = {"source": "digits", "tasks": 2, "samples_per_task": 40}
    tests = {}
    for name, trials, decay in (("a", 14, 0.0), ("b", 8, 0.05)):
        spec = toy_spec(tmp_path, name=name, data=data, space=space, search=search, params={"decay": decay})
        sweep_in_process(spec, tmp_path / name, {"search.trials": trials})
        with in_process():
            sweep.confirm(tmp_path / name, top=1, seeds=3, quiet=True)
        tests[name] = [run.test for run in Results.read(tmp_path / name).confirmation.contenders[0].runs]

    page = words(sweep.report(tmp_path / "a", tmp_path / "b", out=tmp_path / "both.html").read_text())
    for metric in (ACCURACY, FORGETTING):
        low, high = stats.ttest_rel(*([*map(metric.of, tests[name])] for name in "ab")).confidence_interval()
        assert f"a minus b {50 * (low + high):+.2f} [" in page
    assert page.count("finished trials: 14 against 8") == 2
    assert page.count("Trials, by parameter") == 2


def test_an_interval_ends_where_an_accuracy_does():
    found = estimate(ACCURACY, [0.7615, 0.8125])
    agreed, close = estimate(ACCURACY, [0.75, 0.75]), estimate(ACCURACY, [0.75] * 99 + [0.7501])
    assert column(ACCURACY, [found, agreed, None], "ci") == [
        "78.70 [46.30, 100.00]",
        "75.00",
        "–",
    ]
    assert column(ACCURACY, [agreed, close], "ci") == ["75.00", "75.00 ± 0.01"]
    assert estimate(ACCURACY.of_differences, [-0.5, 0.5]).low == -1


@pytest.mark.parametrize(
    ("accuracies", "doubted"), [([0.8, 0.801], True), ([0.7, 0.8, 0.9], True), ([0.8, 0.801, 0.802], False)]
)
def test_too_few_seeds_are_called_that(accuracies, doubted):
    by_trial = {1: [(accuracy, 0) for accuracy in accuracies], 0: [(0.5, 0)] * len(accuracies)}
    reasons = verdict_of(confirmed(results(trial(), trial(0.9)), by_trial)).reasons
    assert ("seeds are too few to tell" in reasons) == doubted


def test_ties_are_said_plainly():
    said = sweep_description(results(trial(0.895), trial(0.9), trial(0.9)))
    assert (
        "3 complete trials that are accurate enough, none forgets, and trial 1 is the most accurate" in said
    )
    assert "Trial 2 has the same scores" in said
    assert "neither forgets" in verdict_of(results(trial(0.895), trial(0.9))).reasons


@pytest.mark.parametrize(
    ("accuracies", "gist"),
    [
        ([0.90, 0.91, 0.92], "is confirmed"),
        ([0.78, 0.81, 0.83], "leads within noise"),
        ([0.70, 0.71, 0.72], "tests worse than trial 0"),
    ],
)
def test_mlflows_names_follow_the_verdict(accuracies, gist):
    searched = results(trial(0.5), trial(0.8), trial(0.9))
    found = confirmed(searched, {1: [(accuracy, 0) for accuracy in accuracies], 0: [(0.8, 0)] * 3})
    parent, *trials = planned_runs(replace(found, live=True))
    assert parent.name == f"sweep: trial 1 {gist}"
    assert trials[1].name == "trial 1 (winner): validation, one seed"
    assert [run.rank_tags["best"] for run in trials] == ["false", "true", "false"]


def test_leaders_have_colours_of_their_own_whatever_their_numbers():
    _, *trials = planned_runs(results(*(trial(0.9 if number % 20 == 1 else 0.5) for number in range(62))))
    colours = [trials[number].rank_tags["mlflow.runColor"] for number in (1, 21, 41, 61)]
    assert colours == ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728"]
