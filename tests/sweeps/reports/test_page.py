import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

from instaparam_core.measurements import CurvePoint
from sweep.messages.numbers import percent
from sweep.reports import search_plots
from sweep.reports.page import report_html
from sweep.results import Results
from sweep.store.directory import write_arrays
from tests.browser import browser_page, scrolling_sideways
from tests.sweeps.records import run_record
from tests.sweeps.reports.fabricated import confirmed, random_search, results, trial, undrawn, words
from tests.sweeps.toy import sweep_in_process, toy_spec

pytestmark = pytest.mark.filterwarnings("error:::(sweep|optuna|matplotlib).*")

HOSTILE = '"><img src=x onerror=alert(1)> {{7*7}} $a_$ `猫` &amp;'
BROKEN_WORDS = """() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/\\w+/g)) {
            const range = document.createRange();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1 && word[0].length < 40) broken.push(word[0]);
        }
    }
    return broken;
}"""


def test_one_trial_of_an_empty_space_has_nothing_about_a_search():
    page = words(report_html([results(trial(0.8, 0.1, lr=0.5))]))
    assert "Best: trial 0, accuracy 80.00%" in page
    assert "accuracy (%) 80.00 The mean over the tasks" in page
    assert "forgetting (points) 10.00 How far" in page
    assert "Not searched: lr=0.5" in page
    assert "The space is empty" in page
    assert "--set protocol.evaluate_every" in page
    for absent in ("Pareto", "evidence", "luckiest", "Architectures"):
        assert absent not in page


def test_a_sweep_without_trials_has_a_report():
    assert "0 trials. The search has no winner No trial has completed." in words(report_html([results()]))


def test_with_no_trial_complete_the_errors_are_the_report():
    failed = trial(state="failed", error="ValueError: <no>", lr=1)
    html = report_html([results(failed, trial(state="pruned", lr=2), failed, space={"lr": [1, 2]})])
    assert "The search has no winner" in words(html)
    assert "1 stopped after task 1 – – 2" in words(html)
    assert "Trials 0, 2 failed with: ValueError: <no>" in words(html)
    assert "<img" not in html


def test_an_unmet_min_accuracy_shows_the_nearest_trial_and_crowns_none():
    page = words(report_html([results(trial(0.7), trial(0.8), objective={"min_accuracy": 0.9})]))
    assert "No complete trial reaches objective.min_accuracy (90.00%): the highest is 80.00%" in page
    assert "The nearest to a winner: trial 1" in page
    assert "best.yaml" not in page


def test_2000_trials_give_a_short_page():
    html = report_html([random_search(2000, lambda x, y: (0.5 + x / 3, y / 10), names="xy")])
    assert "These are 16 of 2,000 trials" in words(html)
    assert "The best trials, close up" in words(html)
    assert len(html) < 1_500_000


def test_after_confirm_the_page_is_about_its_winner_and_takes_its_finer_curve():
    sweep = results(trial(0.8), trial(0.9), trial(0.85))
    sweep = confirmed(
        sweep, {2: [(0.84, 0), (0.86, 0)], 1: [(0.8, 0), None], 0: [(0.74, 0), (0.76, 0)]}, images=5000
    )
    curve = {"curve": [CurvePoint(batch=5, accuracies=[0.5])]}
    fresh = run_record([[0.8], [0.8, 0.8]], seed=1, fresh=True, measured=curve, name="seed-1")
    sweep = replace(sweep, trials=sweep.trials | {2: replace(sweep.trials[2], fresh_runs=(fresh,))})
    page = words(report_html([sweep]))
    # The seeds agree on the gain, so its margin is the images': 1.96 √((0.85 × 0.15 + 0.75 × 0.25) / 10,000).
    assert "2 (winner) +10.00 [+8.90, +11.10]" in page
    assert "2 (winner) 85.00 [72.29, 97.71] 1.41 0.00 on every seed" in page
    assert "Trial 1 failed on seed 2: it diverged" in page
    assert "The winner: trial 2" in page
    assert "as the mean of 2 fresh seeds" in page
    assert "Validation accuracy during training, on seed 1." in page


def test_a_users_method_with_tune_tasks_and_pre_training_is_reported_without_the_heavy_packages(tmp_path):
    spec = toy_spec(
        tmp_path,
        protocol={"tune_tasks": 3, "pretrain_epochs": 1, "evaluate_every": 10},
        space={"lr": [0.001, 0.01]},
        search={"sampler": "grid", "pruner": "none"},
    )
    sweep = sweep_in_process(spec, tmp_path / "out")
    script = (
        "import sys, sweep; sweep.report(sys.argv[1]);"
        "print(*{'torch', 'ray', 'mlflow', 'matplotlib.pyplot'} & set(sys.modules), end='')"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "out"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr

    page = words((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))
    assert f"accuracy {percent(sweep.trials[sweep.winner].scores.average_accuracy)}%" in page
    assert "only the first 3 of 5 tasks" in page
    assert "Task 1 was pre-trained" in page
    assert "Dotted lines are the ends of tasks" in page
    assert "too few complete trials" not in page


def test_a_lost_samples_file_costs_only_its_picture():
    routes = [{"mean_probability": [[0.5]], "share_picked": [[1]], "architectures": ["1"]}] * 2
    html = report_html([results(trial(measured={"routes": routes}))])
    assert "Heat maps of each task" in html
    assert "This picture needs samples.npz" in words(html)


@pytest.mark.parametrize(("shape", "dtype"), [((7,), np.float32), ((6, 3), np.float32), ((9,), np.int64)])
def test_features_and_tokens_are_grouped_but_not_drawn_as_images(tmp_path, shape, dtype):
    routes = [{"mean_probability": [[0.5]], "share_picked": [[1]], "architectures": ["1", "1"]}] * 2
    sweep = results(trial(measured={"routes": routes}), folder=tmp_path)
    write_arrays(sweep.directory.samples_file, [np.ones((2, *shape), dtype)] * 2)
    with undrawn():
        html = report_html([sweep])
    assert "Task 1 a, b 2 examples Task 2 c, d 2 examples" in words(html)
    assert 'class="samples"' not in html


def test_no_key_is_broken_across_lines_unless_it_is_very_long(tmp_path):
    key, very_long = "optimizer.weight_decay_of_the_heads", "backbone." + "block_" * 12
    trials = [trial(0.8 + i / 10, **{key: i, very_long: i}) for i in (0, 1)]
    a, b = (
        confirmed(
            results(*trials, name=name, space={key: [0, 1], very_long: [0, 1]}, search=search),
            {1: [(0.8, 0.1), (0.9, 0.0)]},
        )
        for name, search in (("a", {}), ("b", {"time_budget_seconds": 60, "cpu_budget_seconds": 90}))
    )
    with undrawn():
        (tmp_path / "report.html").write_text(report_html([a, b]), encoding="utf-8")
    with browser_page() as page:
        page.goto((tmp_path / "report.html").as_uri())
        for width in (1280, 700, 400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(BROKEN_WORDS) == []


def test_a_sweep_of_many_long_parameters_fits_1280_pixels_and_loses_no_column(tmp_path, monkeypatch):
    monkeypatch.setattr(search_plots, "against_parameter", lambda *_: Figure(figsize=(3.7, 3.3)))  # for speed
    space = {f"learning_rate_{number}": [0.000123, 0.00456] for number in range(14)}
    space |= {"optimizer." + "weight_decay_" * 12: [1, 2], "layers": [[512] * 40, "x" * 200]}
    trials = [trial(0.8 + i / 10, **{name: values[i] for name, values in space.items()}) for i in (0, 1)]
    sweep = confirmed(results(*trials, space=space), {1: [(0.8, 0.1), (0.9, 0.0)], 0: [(0.7, 0.2), (0.5, 0)]})
    (tmp_path / "report.html").write_text(report_html([sweep]), encoding="utf-8")
    with browser_page(viewport={"width": 1280, "height": 800}) as page:
        page.goto((tmp_path / "report.html").as_uri())
        assert scrolling_sideways(page) == []
        assert [name for name in page.locator(".trials th").all_inner_texts() if name in space] == [*space]


def test_in_a_browser_the_page_is_whole_offline_and_names_stay_text(real_sweep, tmp_path):
    real = Results.read(real_sweep.directory)
    classes = {"task_classes": [[HOSTILE, "b"]] * real.task_count}
    real = replace(real, manifest=real.manifest.model_copy(update=classes))
    trials = [trial(**{HOSTILE: HOSTILE}), trial(state="failed", error=HOSTILE, **{HOSTILE: "b"})]
    made = results(*trials, name=HOSTILE, folder=HOSTILE, space={HOSTILE: [HOSTILE, "b"]})
    file = tmp_path / "report.html"
    file.write_text(report_html([real, made]), encoding="utf-8")

    with browser_page(viewport={"width": 375, "height": 700}) as page:
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(file.as_uri())

        assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
        assert complaints == []
        assert page.locator("script, [onerror]").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert page.locator(".verdict").first.bounding_box()["y"] < 200

        assert page.locator("h1").all_inner_texts() == ["2 sweeps compared", "digits", HOSTILE]
        assert page.inner_text("#sweep-1 .verdict h2").startswith(f"Best: trial {real.winner}, ")
        assert page.locator("#sweep-1 .effects img").count() == len(real.spec.space)
        assert page.locator(".task h4").all_inner_texts() == [f"Task {n} {HOSTILE}, b" for n in range(1, 6)]
        assert page.inner_text("#sweep-2 .effects figcaption") == f"{HOSTILE} #1 {HOSTILE}, #2 b"
