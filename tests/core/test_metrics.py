import pytest

from instaparam_core.metrics import OtherEvaluations, score

# Table 2 of the paper's supplement.
WITH_EXPLORATION = [
    [87.1],
    [87.6, 73.8],
    [87.4, 73.7, 74.9],
    [87.3, 73.9, 74.5, 89.9],
    [89.0, 73.9, 75.0, 90.2, 90.8],
]
WITHOUT = [
    [91.7],
    [78.9, 78.7],
    [66.1, 66.2, 82.3],
    [34.7, 52.1, 63.2, 92.6],
    [80.0, 61.5, 49.3, 57.5, 92.1],
]


def figures(scores):
    return (
        scores.average_accuracy,
        scores.average_forgetting,
        scores.backward_transfer,
        scores.learning_accuracy,
    )


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [(WITH_EXPLORATION, (83.78, -0.45, 0.60, 83.30)), (WITHOUT, (68.08, 24.25, -24.25, 87.48))],
)
def test_the_papers_table(matrix, expected):
    assert figures(score(matrix)) == pytest.approx(expected)


def test_forgetting_is_absent_after_one_task():
    assert figures(score([[0.9]])) == (0.9, None, None, 0.9)


def test_a_pretrained_task_is_left_out():
    matrix = [[1.0], [0.1, 0.8], [0.0, 0.6, 0.9]]
    assert figures(score(matrix, first_scored_task=2)) == pytest.approx((0.75, 0.2, -0.2, 0.85))
    assert figures(score(matrix[:2], first_scored_task=2)) == (0.8, None, None, 0.8)
    assert figures(score(matrix[:1], first_scored_task=2)) == (None,) * 4


@pytest.mark.parametrize("matrix", [[], [[0.9, 0.1], [0.9, 0.8]]])
def test_a_matrix_must_be_triangular(matrix):
    with pytest.raises(ValueError, match="row i"):
        score(matrix)


def test_changes_that_cancel_give_exactly_zero():
    scores = score([[0.8], [0.8, 0.6], [0.7, 0.7, 0.9]])
    assert (repr(scores.average_forgetting), repr(scores.backward_transfer)) == ("0.0", "0.0")


# Task 1 dips to 0.2 inside task 2, and task 2 to 0.3 inside task 3. The matrix shows neither.
MATRIX = [[0.9], [0.7, 0.8], [0.6, 0.5, 1.0]]
WITHIN = [[0.1], [0.2, 0.0], [0.6, 0.3, 0.9]]


def test_anytime_accuracy_is_the_mean_over_all_evaluations():
    assert score(MATRIX).anytime_accuracy == pytest.approx((0.9 + 0.75 + 0.7) / 3)
    found = score(MATRIX, others=OtherEvaluations(within=WITHIN)).anytime_accuracy
    assert found == pytest.approx((0.1 + 0.9 + 0.1 + 0.75 + 0.6 + 0.7) / 6)


def test_worst_case_accuracy_counts_a_task_from_when_it_ended():
    assert score(MATRIX).worst_case_accuracy == pytest.approx(1.0 / 3 + 2 / 3 * (0.6 + 0.5) / 2)
    found = score(MATRIX, others=OtherEvaluations(within=WITHIN)).worst_case_accuracy
    assert found == pytest.approx(1.0 / 3 + 2 / 3 * (0.2 + 0.3) / 2)


def test_forward_transfer_is_the_gain_over_the_untrained_model():
    assert score(MATRIX).forward_transfer is None
    others = OtherEvaluations(untrained=[0.5, 0.4], ahead=[0.6, 0.7])
    assert score(MATRIX, others=others).forward_transfer == pytest.approx((0.1 + 0.3) / 2)


def test_the_online_metrics_leave_out_a_pretrained_task_and_what_comes_later():
    others = OtherEvaluations(
        within=WITHIN, untrained=[0.5, 0.4], ahead=[0.6, 0.7], task_known=[0.1, 0.9, 1.0]
    )
    pretrained = score(MATRIX, 2, others)
    assert pretrained.anytime_accuracy == pytest.approx((0.0 + 0.8 + 0.6 + 0.75) / 4)
    assert pretrained.worst_case_accuracy == pytest.approx((0.3 + 1.0) / 2)
    assert pretrained.task_incremental_accuracy == pytest.approx(0.95)
    early = score(MATRIX[:2], 1, others)
    assert (early.anytime_accuracy, early.worst_case_accuracy) == pytest.approx((1.85 / 4, 0.5))
    assert (early.forward_transfer, early.task_incremental_accuracy) == (0.1, None)
