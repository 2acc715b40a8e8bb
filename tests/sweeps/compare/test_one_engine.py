"""`confirm`, `compare` and a report on two sweeps say the same of the same runs."""

import re
import shlex
import sys
from dataclasses import replace

import pytest
import yaml
from scipy import stats

import sweep
from sweep.results import Results, verdict_of
from sweep.results.compared import ComparedSweeps
from sweep.results.who_wins import who_wins
from tests.sweeps.in_process import in_process
from tests.sweeps.reports.fabricated import confirmed, results, trial, undrawn, words
from tests.sweeps.toy import toy_spec

SCRIPT = """
import json, os, random, sys
lr, seed, split = sys.argv[1:]
shared_luck, own_luck = random.Random(seed).random(), random.Random(lr + seed + split).random()
level = 0.5 + 10 * float(lr) + shared_luck / 10 + own_luck / 50
json.dump([[level], [level, level]], open(os.environ["INSTAPARAM_RESULT"], "w"))
"""
WORSE, BETTER = 0.0001, 0.01


@pytest.mark.parametrize("is_a_script", [True, False], ids=["script", "Learner"])
def test_the_three_commands_give_the_same_difference_and_interval(tmp_path, is_a_script):
    data = {"source": "digits", "tasks": 2, "samples_per_task": 40}
    shared = yaml.safe_load(toy_spec(tmp_path, data=data).read_text())
    shared |= {"objective": {"maximize": "average_accuracy"}, "search": {"sampler": "grid"}, "space": {}}
    if is_a_script:
        (tmp_path / "main.py").write_text(SCRIPT)
        shared["method"] = {"command": f"{shlex.quote(sys.executable)} -IS main.py {{lr}} {{seed}} {{split}}"}
        del shared["data"]

    def spec(name, **keys):
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(shared | {"name": name} | keys))
        return tmp_path / f"{name}.yaml"

    def swept_and_confirmed(name, lr, **keys):
        sweep.sweep(spec(name, params={"lr": lr}, **keys), out=tmp_path / name, quiet=True)
        return sweep.confirm(tmp_path / name, top=1, seeds=4, quiet=True)

    with in_process():
        confirmation = swept_and_confirmed("both", WORSE, space={"lr": [BETTER]})
        swept_and_confirmed("a", BETTER)
        swept_and_confirmed("b", WORSE)
        row = {key: shared.pop(key) for key in ("method", "space")}
        rows = {label: row | {"params": {"lr": lr}} for label, lr in (("a", BETTER), ("b", WORSE))}
        sweep.compare(spec("table", methods=rows, seeds=4), out=tmp_path / "table", quiet=True)

    found = confirmation.trials[0].test_minus_trial_0.average_accuracy
    with undrawn():
        for folders in (["table"], ["a", "b"]):
            page = sweep.report(*(tmp_path / name for name in folders), out=tmp_path / "report.html")
            written = re.search(r"a minus b (\S+) \[(\S+), (\S+)\]", words(page.read_text())).groups()
            assert written == tuple(f"{100 * end:+.2f}" for end in (found.mean, found.low, found.high))

    contenders = Results.read(tmp_path / "both").confirmation.contenders
    accuracies = ([run.test.average_accuracy for run in contender.runs] for contender in contenders)
    low, high = stats.ttest_rel(*accuracies).confidence_interval()
    assert found.mean == pytest.approx((low + high) / 2)
    if is_a_script:
        assert (found.low, found.high) == pytest.approx((low, high))
    else:  # wider, by the noise of the test images, whose size test_image_noise.py checks
        assert found.low < low < high < found.high


START = [(0.70, 0.10), (0.75, 0.12), (0.80, 0.14)]


def verdicts(ours, theirs, change=lambda contender: contender):
    """Of `confirm` on a winner and its start, and of a report on two sweeps with those same runs."""

    def made(by_trial, name="made"):
        sweep = confirmed(results(trial(), trial(0.9), name=name), by_trial)
        contenders = [*map(change, sweep.confirmation.contenders)]
        return replace(sweep, confirmation=sweep.confirmation.changed(contenders=contenders))

    two = ComparedSweeps.of([made({1: ours}, "a"), made({1: theirs}, "b")])
    return verdict_of(made({1: ours, 0: theirs})), who_wins(two)


def as_a_script(contender):
    return contender.changed(script=True, test_images=[])


def test_more_accuracy_with_more_forgetting_is_a_trade_in_both():
    confirm, report = verdicts([(0.80, 0.15), (0.851, 0.171), (0.90, 0.19)], START)
    assert confirm.headline == "Trial 1 is a trade: better than trial 0 in accuracy, worse in forgetting"
    assert report.lines == [
        "On test data, a wins in accuracy.",
        "b forgets the least, but may just have learned less.",
    ]
    assert confirm.tone == report.tone == "unsure"


def test_a_start_that_forgets_less_does_not_win_if_it_may_have_learned_less():
    confirm, report = verdicts([(0.90, 0.15), (0.85, 0.171), (0.82, 0.19)], START)
    assert confirm.headline.startswith(
        "Trial 1 may be a trade: worse than trial 0 in forgetting, with +10.67 ["
    )
    assert report.headline == "On test data, no sweep clearly wins"
    assert confirm.tone == report.tone == "unsure"


def test_a_win_of_a_script_that_ignores_the_split_is_never_called_good():
    def ignoring_the_split(contender):
        return as_a_script(contender).changed(runs=[r.changed(validation=r.test) for r in contender.runs])

    ours = [(0.80, 0.1), (0.851, 0.12), (0.90, 0.14)]
    assert [verdict.tone for verdict in verdicts(ours, START, as_a_script)] == ["good", "good"]
    for verdict in verdicts(ours, START, ignoring_the_split):
        assert (verdict.tone, "may have been tuned on test data" in verdict.reasons) == ("bad", True)


@pytest.mark.parametrize(("accuracy", "leads"), [(0.9, True), (0.74, False)])
def test_one_measurement_is_said_to_lead_only_if_it_is_ahead(accuracy, leads):
    confirm, report = verdicts([(accuracy, 0.13)] * 3, START, as_a_script)
    assert ("leads trial 0 on one measurement" in confirm.headline) == leads
    assert report.headline == "On test data, no sweep clearly wins"
    for verdict in (confirm, report):
        assert "which is one measurement" in verdict.reasons


def test_both_say_why_nothing_wins_without_the_test_sets_size():
    ours = [(0.80, 0.1), (0.851, 0.12), (0.90, 0.14)]
    for verdict in verdicts(ours, START, lambda contender: contender.changed(test_images=[])):
        assert (verdict.tone, "the test set's size is unknown" in verdict.reasons) == ("unsure", True)
