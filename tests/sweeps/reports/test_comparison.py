import pytest

from sweep.reports.comparison import compare, labelled
from sweep.reports.page import report_html
from tests.sweeps.reports.fabricated import confirmed, results, trial, words


def seeds(accuracy, count=3):
    return {0: [(accuracy + 0.01 * (seed - 1), 0.02) for seed in range(count)]}


def differences(first, second):
    found = compare({"a": first, "b": second}).differences
    return [(difference.kind, difference.key, *difference.values.values()) for difference in found]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (results(trial(), fingerprint="abba"), ("data or protocol", "data fingerprint", "f00d", "abba")),
        (
            results(trial(), protocol={"task_known": False}),
            ("data or protocol", "protocol.task_known", "true", "false"),
        ),
        (results(trial(), trial(state="pruned")), ("budget", "finished trials", "1", "2")),
        (results(trial(), resources={"gpus": 1}), ("budget", "resources.gpus", "0", "1")),
    ],
)
def test_each_unfair_difference_is_named(other, expected):
    assert differences(results(trial()), other) == [expected]
    assert (
        compare({"a": results(trial()), "b": other}).verdict.headline == "These sweeps are not like for like"
    )


def test_the_same_data_from_another_file_is_no_difference():
    other = results(
        trial(), data={"source": "npz", "path": "d.npz", "tasks": 2}, protocol={"evaluate_every": 5}
    )
    assert differences(results(trial()), other) == []


def test_differences_between_confirmations_are_named_once():
    first = confirmed(results(trial()), seeds(0.8))
    second = confirmed(results(trial(), protocol={"batch_size": 5}), seeds(0.8, count=4))
    assert differences(first, second) == [
        ("data or protocol", "protocol.batch_size", "10", "5"),
        ("confirmation", "seeds", "3", "4"),
    ]


@pytest.mark.parametrize(
    ("accuracy", "headline"),
    [
        # With a deviation of 1 point over 3 seeds, each interval reaches 2.48 points from its mean.
        (0.85, "b is the most accurate on test data"),
        (0.849, "No sweep is clearly the most accurate on test data"),
    ],
)
def test_a_sweep_leads_only_if_its_interval_is_clear_of_the_others(accuracy, headline):
    sweeps = {"a": confirmed(results(trial()), seeds(0.8)), "b": confirmed(results(trial()), seeds(accuracy))}
    assert compare(sweeps).verdict.headline == headline


def test_sweeps_of_one_name_are_told_apart_by_their_folders():
    sweeps = [results(folder="x"), results(folder="y"), results(name="other")]
    assert list(labelled(sweeps)) == ["made (x)", "made (y)", "other"]


def test_validation_metrics_never_stand_in_for_test_figures():
    cost = {
        "parameter_count": 12_345,
        "stored_bytes": {"buffer": 1_500_000, "labels": 500_000},
        "cpu_seconds": 42,
    }
    tested = confirmed(results(trial(0.9, 0.01, measured=cost), name="a", method="replay"), seeds(0.8))
    page = words(report_html([tested, results(trial(0.95, 0.03), name="b", method="ewc")]))
    assert "These sweeps cannot be ranked yet" in page
    assert (
        "a replay, trial 0 80.00 [77.52, 82.48] 2.00 [2.00, 2.00] 3 90.00 1.00 12,345 2.0 MB 42 s 1 42 s"
        in page
    )
    assert "b ewc, trial 0 – – – 95.00 3.00" in page
