import io
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest

from instaparam_core.measurements import CurvePoint, Measurements, Routes
from sweep.reports import images, pictures, search_plots
from sweep.reports.pictures import accuracy_during_training
from sweep.reports.searched import searched_parameters
from sweep.reports.winner import similar_groups
from tests.sweeps.records import run_record, trial_of
from tests.sweeps.reports.fabricated import decoded, matrix, results, trial

pytestmark = pytest.mark.filterwarnings("error")

SWEEP = results(
    trial(0.80, 0.05, lr=0.5),
    trial(0.50, 0.00, lr=0.001),
    trial(0.90, 0.04, lr=0.01),
    trial(state="pruned", lr=0.1),
    trial(0.895, 0.02, lr=0.02),
    space={"lr": {"low": 0.001, "high": 0.1, "log": True}},
)


def lines(axes):
    return {line.get_label(): [tuple(point) for point in line.get_xydata().round(6)] for line in axes.lines}


def written(axes):
    """Each text by its (column, row)."""
    return {text.get_position(): text.get_text() for text in axes.texts}


def png(figure):
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def routes(probability, share=None):
    return Routes(mean_probability=probability, share_picked=share or probability, architectures=[])


def test_the_matrix_has_a_row_for_each_task_learned():
    axes = pictures.accuracy_matrix([[0.871], [0.876, 0.738]], "Test").axes[0]
    assert written(axes) == {(0, 0): "87.1", (0, 1): "87.6", (1, 1): "73.8"}
    assert axes.get_title(loc="left") == "Test accuracy (%)"


def test_architectures_show_probabilities_on_a_scale_that_pre_training_does_not_flatten():
    figure = pictures.architectures([routes([[1, 1]]), routes([[0.02, 0.04]], [[0, 1]])])
    probabilities, _, shares, _ = figure.axes
    assert probabilities.collections[0].get_clim() == (0, 4)
    assert {(3, 0): "2.0", (4, 0): "4.0"}.items() <= written(probabilities).items()
    assert written(shares)[4, 0] == "100"
    assert (3, 0) not in written(shares)


@pytest.mark.parametrize(("tasks", "layers", "modules"), [(2, 1, 1), (20, 8, 5), (3, 4, 64)])
def test_no_label_of_the_architectures_is_cut_off(tasks, layers, modules):
    figure = pictures.architectures([routes([[0.5] * modules] * layers)] * tasks)
    drawn = figure.get_tightbbox()
    assert (drawn.min >= 0).all()
    assert (drawn.max <= figure.get_size_inches()).all()


def test_threads_draw_the_same_picture_and_leave_the_settings_alone():
    settings = dict(dict.items(matplotlib.rcParams))
    with ThreadPoolExecutor(3) as pool:
        drawn = set(pool.map(lambda _: png(pictures.accuracy_matrix([[0.9], [0.8, 0.7]], "$a_$")), range(3)))
    assert len(drawn) == 1
    assert dict(dict.items(matplotlib.rcParams)) == settings


def test_the_trade_off_marks_the_front_the_threshold_trial_0_and_the_winner():
    drawn = lines(search_plots.trade_off(SWEEP, SWEEP.standings.order).axes[0])
    assert drawn == {
        "Pareto front": [(0, 50), (2, 89.5), (4, 90)],
        "accurate enough": [(2, 89.5), (4, 90)],
        "not accurate enough": [(5, 80), (0, 50)],
        "chosen: trial 4": [(2, 89.5)],
        "trial 0": [(5, 80)],
        "needed: 89.00%": [(0, 89), (1, 89)],
    }


def test_progress_in_forgetting_passes_over_a_trial_that_learned_nothing():
    forgetting, accuracy = map(lines, search_plots.progress(SWEEP).axes)
    assert accuracy["best so far"] == [(0, 80), (1, 80), (2, 90), (4, 90), (4, 90)]
    assert forgetting["best so far"] == [(2, 4), (4, 2), (4, 2)]


def test_a_parameter_plot_shows_pruned_trials_and_a_trial_0_outside_the_range():
    forgetting, accuracy = search_plots.against_parameter(SWEEP, searched_parameters(SWEEP)[0]).axes
    assert lines(accuracy)["trial 0"] == [(0.5, 80)]
    assert lines(forgetting)["stopped early"] == [(0.1, 0)]
    assert accuracy.get_xscale() == "log"
    assert accuracy.get_xlim()[1] > 0.5


def test_a_winner_without_a_short_run_is_plotted_among_the_short_runs_of_the_others():
    short = [run_record(matrix(0.5, 0.1), {"lr": lr}, short_length=20) for lr in (0.1, 0.2, 0.3)]
    trials = [trial(0.8, lr=0.5), *(trial_of(run, pruned_at=1) for run in short), trial(0.9, lr=0.7)]
    sweep = results(*trials, space={"lr": {"low": 0.1, "high": 0.9}})
    forgetting, accuracy = map(lines, search_plots.against_parameter(sweep, *searched_parameters(sweep)).axes)
    assert accuracy["chosen: trial 4"] == [(0.7, 90)]
    assert accuracy["short run"] == [(0.1, 50), (0.2, 50), (0.3, 50)]
    assert forgetting["short run"] == [(0.1, 10), (0.2, 10), (0.3, 10)]
    assert "stopped early" not in forgetting


@pytest.mark.parametrize(
    ("entry", "value", "label"),
    [
        ({"low": 0.1, "high": 1.0, "log": True}, 0, "0"),
        ({"low": 0.1, "high": 1.0}, None, "null"),
        ([0.1, 1.0], 0, "0"),
    ],
)
def test_a_winner_whose_value_is_not_on_the_axis_gets_a_place_of_its_own(entry, value, label):
    sweep = results(trial(0.9, x=value), trial(0.8, x=0.1), space={"x": entry})
    forgetting, accuracy = search_plots.against_parameter(sweep, *searched_parameters(sweep)).axes
    [(winner, height)], [(other, _)] = (
        lines(accuracy)[n] for n in ("chosen: trial 0", "not accurate enough")
    )
    assert height == 90
    assert accuracy.get_xlim()[0] < winner < other
    assert (accuracy.texts or forgetting.get_xticklabels())[0].get_text() == label


@pytest.mark.parametrize(
    ("choices", "ticks", "key"),
    [
        ([30, 0, 1], ["0", "1", "30"], []),
        (["$a_$", None], ["$a_$", "null"], []),
        (["猫", "dog"], ["#1", "#2"], ["猫", "dog"]),
    ],
)
def test_choices_that_cannot_be_drawn_go_to_a_key(choices, ticks, key):
    sweep = results(*(trial(kind=choice) for choice in choices), space={"kind": choices})
    (parameter,) = searched_parameters(sweep)
    figure = search_plots.against_parameter(sweep, parameter)
    png(figure)  # fails on a glyph that is missing, or on a label read as TeX
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ticks
    assert search_plots.choice_key(parameter) == key


def test_accuracy_during_training_prefers_the_curve_to_the_matrix():
    rows = [[0.9], [0.8, 0.7]]
    coarse = lines(accuracy_during_training(Measurements(validation=rows)).axes[0])
    assert coarse == {"task 1": [(1, 90), (2, 80)], "task 2": [(2, 70)]}

    points = {5: [0.6], 10: rows[0], 15: [0.85, 0.5], 20: rows[1]}
    curve = [CurvePoint(batch=batch, accuracies=row) for batch, row in points.items()]
    fine = lines(accuracy_during_training(Measurements(validation=rows, curve=curve)).axes[0])
    assert fine["task 1"] == [(5, 60), (10, 90), (15, 85), (20, 80)]
    assert fine["task 2"] == [(15, 50), (20, 70)]


def test_images_are_grouped_with_the_nearest_typical_architecture():
    a, b, c = "1100 0000", "0011 0000", "0000 1111"
    groups = similar_groups(["1100 0001", b, a, a, c, b, a, c, "0011 1000"])
    assert [(group.members, group.exact) for group in groups] == [
        ([2, 3, 6, 0], 3),
        ([1, 5, 8], 2),
        ([4, 7], 2),
    ]
    assert groups[1].architecture.tolist() == [[0, 0, 1, 1], [0, 0, 0, 0]]
    assert [group.members for group in similar_groups([a, a])] == [[0, 1]]


@pytest.mark.parametrize(
    ("channels", "colour"), [(1, (51,) * 3), (2, (51,) * 3), (3, (51, 0, 0)), (4, (51, 0, 0))]
)
@pytest.mark.parametrize(("dtype", "low", "span"), [(np.uint8, 0, 15), (np.float32, -3, 1e4)])
def test_samples_of_any_scale_and_channels_share_one_scale(channels, colour, dtype, low, span):
    dim, bright = np.full((2, 1, 4, 6, channels), low, dtype)
    dim[0, 0, 0, 0], bright[0, 0, 0, 0] = low + span / 5, low + span
    image = decoded(images.of_sample(images.viewable([dim, bright])[0][0]))
    assert (image.size, image.getpixel((0, 0)), image.getpixel((1, 0))) == ((6, 4), colour, (0, 0, 0))
