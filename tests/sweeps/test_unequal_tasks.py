"""Where tasks differ in size, the accuracy over all images stands beside the mean over tasks."""

import csv
import io
import json
import math

import numpy as np
import pytest

import sweep
from instaparam_core.metrics import OtherEvaluations, score
from sweep.results import Results
from sweep.results.comparison.image_noise import margin_on_test, unpaired_margin
from sweep.results.quantities import INCREMENTAL, OVERALL, differ_in_size
from tests.commands import instaparam
from tests.sweeps.compare.comparisons import compare_in_process, toy_comparison
from tests.sweeps.in_process import in_process
from tests.sweeps.toy import sweep_in_process, toy_spec

UNEQUAL = {"source": "digits", "classes_per_task": [6, 2], "samples_per_task": 60}
MATRIX, IMAGES = [[0.9], [0.5, 1.0], [0.2, 0.6, 0.8]], [60, 20, 20]
RIGHT = [54 / 60, (30 + 20) / 80, (12 + 12 + 16) / 100]


@pytest.mark.parametrize("first_scored_task", [1, 2])
def test_every_image_counts_the_same_also_those_of_a_pre_trained_task(first_scored_task):
    scores = score(MATRIX, first_scored_task, OtherEvaluations(images=IMAGES))
    assert scores.overall_accuracy == pytest.approx(RIGHT[-1])
    assert scores.incremental_accuracy == pytest.approx(np.mean(RIGHT))


def test_a_run_that_has_not_ended_is_scored_on_the_tasks_so_far():
    scores = score(MATRIX[:2], 1, OtherEvaluations(images=IMAGES))
    assert (scores.overall_accuracy, scores.images_per_task) == (pytest.approx(RIGHT[1]), IMAGES[:2])


@pytest.mark.parametrize("images", [[], IMAGES[:2]])
def test_without_every_count_they_are_absent(images):
    scores = score(MATRIX, 1, OtherEvaluations(images=images))
    assert (scores.overall_accuracy, scores.incremental_accuracy) == (None, None)


def test_a_joint_pass_has_no_steps_to_average():
    scores = score(MATRIX, 1, OtherEvaluations(images=IMAGES, joint=True))
    assert (scores.overall_accuracy, scores.incremental_accuracy) == (pytest.approx(RIGHT[-1]), None)


@pytest.mark.parametrize(
    ("images", "differ"),
    [([], False), ([5, 7], False), ([1000, 1030], False), ([6, 2, 2], True), ([1100, 1000], True)],
)
def test_a_few_odd_images_do_not_make_tasks_unequal(images, differ):
    assert differ_in_size(images) == differ


@pytest.mark.parametrize("quantity", [OVERALL, INCREMENTAL], ids=lambda quantity: quantity.name)
def test_the_margin_is_that_of_images_drawn_again(quantity):
    """An image that is right in a hard row is right in the easier ones, which is the widest case."""
    matrix, images = [[0.6], [0.5, 0.7], [0.5, 0.6, 0.7]], [600, 100, 50]
    generator = np.random.default_rng(0)

    def drawn():
        ease = [generator.random(count) for count in images]
        rows = [[float(np.mean(own < p)) for own, p in zip(ease, row, strict=False)] for row in matrix]
        return quantity.of(score(rows, 1, OtherEvaluations(images=images)))

    margin = unpaired_margin(quantity, [([score(matrix, 1, OtherEvaluations(images=images))], images)])
    assert margin == pytest.approx(1.96 * np.std([drawn() for _ in range(2000)]), rel=0.08)


@pytest.fixture(scope="module")
def confirmed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unequal")
    spec = toy_spec(folder, data=UNEQUAL, objective={"maximize": "overall_accuracy"})
    sweep_in_process(spec, folder / "out", ["search.trials=3"])
    with in_process():
        sweep.confirm(folder / "out", top=2, seeds=2, quiet=True)
    return folder / "out"


def test_it_can_be_the_objective_and_has_a_paired_interval(confirmed):
    results = Results.read(confirmed)
    images = results.manifest.validation_images
    overall = {n: np.average(t.scores.accuracy_matrix[-1], weights=images) for n, t in results.trials.items()}
    assert results.standings.best == max(overall, key=overall.get)
    ours, theirs, *_ = results.confirmation.contenders
    assert ours.test_jackknife.keys() >= {OVERALL.name, INCREMENTAL.name}
    assert 0 < margin_on_test(OVERALL, ours, theirs) < 1.96 * math.sqrt(0.5 / sum(ours.test_images))


def test_every_table_names_both_accuracies(confirmed):
    with in_process():
        printed = [
            instaparam("status", confirmed).stdout,
            instaparam("confirm", confirmed, "--top", 2, "--seeds", 2).stdout,
            instaparam("export", confirmed, "--format", "markdown").stdout,
            instaparam("train", confirmed / "spec.yaml").stdout,
        ]
    for text in printed:
        assert "average accuracy (%)" in text
        assert "overall accuracy (%)" in text
    row = next(csv.DictReader(io.StringIO(sweep.export(confirmed, format="csv"))))
    assert float(row["incremental_accuracy"]) == sweep.status(confirmed).trials[0].means[INCREMENTAL.name]


def test_the_json_of_status_has_what_confirm_gave(confirmed):
    with in_process():
        given = json.loads(instaparam("confirm", confirmed, "--top", 2, "--seeds", 2, "--json").stdout)
    assert given["trials"][0]["test"]["overall_accuracy"]["mean"] > 0.5
    assert json.loads(instaparam("status", confirmed, "--json").stdout)["confirmation"] == given


def test_equal_tasks_show_one_accuracy(tmp_path):
    spec = toy_spec(tmp_path, data={"source": "digits", "samples_per_task": 20})
    with in_process():
        summary = instaparam("sweep", spec, "--trials", 2, "--out", tmp_path / "out").stdout
    assert len(set(Results.read(tmp_path / "out").manifest.validation_images)) == 2
    assert "overall" not in summary + instaparam("status", tmp_path / "out").stdout


def test_a_cap_on_the_validation_images_keeps_the_tasks_weights(tmp_path):
    spec = toy_spec(tmp_path, data=UNEQUAL)
    whole = sweep.train(spec, quiet=True).validation.images_per_task
    capped = sweep.train(spec, overrides=["data.validation_per_task=10"], quiet=True).validation
    assert whole[0] > 2 * whole[1] > 20
    assert capped.overall_accuracy == pytest.approx(np.average(capped.accuracy_matrix[-1], weights=whole))


def test_a_comparison_has_both_in_its_main_table(tmp_path):
    spec = toy_comparison(tmp_path, data=UNEQUAL, methods=["joint", "finetune"], settings={}, seeds=2)
    cells = compare_in_process(spec, tmp_path / "out", trials=1).cells
    heading = next(line for line in sweep.export(tmp_path / "out").splitlines() if line.startswith("|"))
    assert heading == "| method | average accuracy (%) | overall accuracy (%) | forgetting (points) |"
    assert [hasattr(cell.test, INCREMENTAL.name) for cell in cells] == [False, True]
