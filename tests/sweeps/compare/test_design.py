"""What makes a comparison the table of a paper: class orders, equal work, tuning in one setting, spreads."""

import csv
import io
import re
from statistics import fmean, stdev
from unittest import mock

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure

import sweep
from sweep import InputError
from sweep.cluster.submitting import submitted_spec
from sweep.reports.figures import figure_file
from sweep.results import Results
from sweep.results.compared import Compared
from sweep.results.comparison import column, estimate
from sweep.results.quantities import ACCURACY
from sweep.spec.comparison import load_comparison
from sweep.user_code.code import Code
from tests.commands import instaparam
from tests.sweeps.compare.comparisons import METHODS, compare_in_process, runs_in, table_of, toy_comparison
from tests.sweeps.in_process import in_process

DIGITS = {"data": {"source": "digits"}}


def test_each_fresh_seed_has_a_class_order_that_all_methods_share(tmp_path):
    methods = {name: METHODS[name] for name in ("toy", "replay")}
    spec = toy_comparison(tmp_path, methods=methods, settings={}, search={"trials": 1})
    with in_process():
        said = instaparam("compare", spec, "--out", tmp_path / "out", "--fresh-class-orders").stdout
    assert "each with a class order of its own" in " ".join(said.split())
    cells = Compared.read(tmp_path / "out").cells
    assert [[run.class_order_seed for run in cell.contender.runs] for cell in cells] == [[1, 2, 3]] * 2
    alone = sweep.train(
        cells[1].results.directory.spec_file, overrides={"seed": 2, "data.class_order_seed": 2}
    )
    assert alone.test == cells[1].contender.runs[1].test

    before = runs_in(tmp_path / "out")
    compare_in_process(tmp_path / "out")
    assert runs_in(tmp_path / "out") == before


def test_under_tune_on_the_other_settings_get_the_winner_and_search_nothing(tmp_path):
    methods = {"toy": METHODS["toy"], "replay": {"space": {"lr": [0.02, 0.03]}, "params": {"lr": 1e-6}}}
    settings = {"M=2": {"params.buffer_size": 2}, "M=100": {"params.buffer_size": 100}}
    keys = {
        "methods": methods,
        "settings": settings,
        "seeds": 2,
        "tune_on": "M=100",
        "costs": ["stored_bytes"],
    }
    spec, out = toy_comparison(tmp_path, **keys), tmp_path / "out"
    first = compare_in_process(spec, out, trials=1)
    assert [cell.params["lr"] for cell in first.cells] == [0.01, 0.01, 1e-6, 1e-6]

    table = compare_in_process(out, trials=3)
    toy, same_toy, borrowed, tuned = table.cells
    assert toy.directory == same_toy.directory
    assert borrowed.params == tuned.params | {"buffer_size": 2}
    assert (borrowed.params["lr"] > 0.01, len(Results.read(borrowed.directory).runs)) == (True, 2)
    sweep.export(borrowed.directory, tmp_path / "best.yaml")
    tests = [sweep.train(tmp_path / "best.yaml", overrides={"seed": seed}).test for seed in (1, 2)]
    assert borrowed.test.average_accuracy.mean == fmean(test.average_accuracy for test in tests)

    text, before = sweep.export(out), runs_in(out)
    assert "tuned in M=100 alone" in text
    assert "equal budgets" not in text
    assert re.search(r"\| replay \| [^|]+ \| [^|]+ \| 0\.5 kB \| [^|]+ \| [^|]+ \| 26\.4 kB \|\n", text)
    assert table_of(compare_in_process(spec, out)) == table_of(table)
    assert runs_in(out) == before
    assert compare_in_process(spec, out, overrides={"tune_on": None}).cells[2].directory != borrowed.directory


def test_a_method_without_a_winner_fails_in_the_other_settings_too(tmp_path):
    methods = {"toy": METHODS["toy"], "broken": {"method": "finetune", "params": {"lr": 1e30}, "space": {}}}
    settings = {"a": {}, "b": {"data.samples_per_task": 30}}
    spec = toy_comparison(tmp_path, methods=methods, settings=settings, seeds=2, tune_on="a")
    cells = compare_in_process(spec, tmp_path / "out", trials=1).cells
    assert [cell.state for cell in cells] == ["complete", "complete", "failed", "failed"]
    assert cells[-1].error == "It has no winner in a, where it is tuned."


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"tune_on": "M=3", "settings": {"M=2": {}}}, "tune_on: .* Did you mean M=2"),
        ({"tune_on": "a", "settings": {"a": {"params.lr": 0.1}, "b": {}}}, "searches lr in b, but not in a"),
        ({"costs": ["flops"]}, "costs.0: must be .*flops_per_image"),
    ],
)
def test_a_design_that_cannot_work_is_refused(keys, said):
    with pytest.raises(InputError, match=said):
        load_comparison(DIGITS | {"methods": ["finetune"]} | keys, ())


def test_all_methods_do_equal_work_unless_the_user_searches_it():
    methods = {
        "replay": None,
        "instaparam": {"params": {"model": "paper"}},
        "own space": {"method": "replay", "space": {"iterations": [1, 2]}},
        "ablation": {"method": "replay", "params": {"iterations": 3}},
    }

    def work(*flags):
        specs = [cell.spec for cell in load_comparison(DIGITS | {"methods": methods}, flags).cells]
        names = ("iterations", "replay_batch_size")
        return [["searched" if name in s.space else s.params.get(name) for name in names] for s in specs]

    assert work() == [[1, 10], [1, None], ["searched", 10], [3, 10]]
    assert [row[1] for row in work("space.replay_batch_size=[5, 20]")] == [
        "searched",
        None,
        *["searched"] * 2,
    ]
    assert [row[1] for row in work("params.replay_batch_size=64")] == [64, None, 64, 64]


def test_the_spread_may_be_the_standard_deviation(finished):
    cell = Compared.read(finished / "out").cells[-1]
    accuracies = [100 * run.test.average_accuracy for run in cell.contender.runs]
    text = instaparam("export", finished / "out", "--spread", "std").stdout
    assert f"{fmean(accuracies):.2f} ± {stdev(accuracies):.2f}" in text
    assert "as the mean ± the standard deviation" in text
    assert "\\[" not in text
    assert "give ci or std" in instaparam("export", finished / "out", "--spread", "sem", expect=2).stderr
    row = list(csv.DictReader(io.StringIO(sweep.export(finished / "out", format="csv"))))[-1]
    assert float(row["flops_per_image"]) == cell.cost("flops_per_image") > 0


def test_a_column_has_one_notation():
    cut, whole = estimate(ACCURACY, [0.234, 0.318]), estimate(ACCURACY, [0.188, 0.218])
    assert column(ACCURACY, [cut, whole], "ci") == ["27.60 [0.00, 80.97]", "20.30 [1.24, 39.36]"]
    assert column(ACCURACY, [cut, whole], "std") == ["27.60 ± 5.94", "20.30 ± 2.12"]
    assert column(ACCURACY, [whole], "ci") == ["20.30 ± 19.06"]


def test_a_submitted_comparison_reads_back_as_it_was(tmp_path):
    written = load_comparison(toy_comparison(tmp_path, tune_on="M=2"), ["search.budget=4"])
    (tmp_path / "spec.yaml").write_text(submitted_spec(written, [Code()] * len(written.cells)))
    assert load_comparison(tmp_path / "spec.yaml", ()) == written


def font_with(character, path):
    pen, font = TTGlyphPen(None), FontBuilder(1000, isTTF=True)
    pen.moveTo((0, 0))
    pen.lineTo((500, 700))
    pen.lineTo((900, 0))
    pen.closePath()
    font.setupGlyphOrder([".notdef", "only"])
    font.setupCharacterMap({ord(character): "only"})
    font.setupGlyf(dict.fromkeys([".notdef", "only"], pen.glyph()))
    font.setupHorizontalMetrics(dict.fromkeys([".notdef", "only"], (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Only", "styleName": "Regular", "psName": "Only"})
    font.setupOS2(usWeightClass=400)
    font.setupPost()
    font.save(path)
    return str(path)


@pytest.mark.filterwarnings("error:Glyph .* missing from font")
def test_a_plot_shows_a_chinese_label_or_says_why_not(tmp_path):
    def drawn(fonts):
        figure, warnings = Figure(), []
        figure.text(0.5, 0.5, "γ 中")
        with mock.patch.object(font_manager, "findSystemFonts", return_value=fonts):
            return figure_file(figure, "svg", warnings.append).decode(), warnings

    svg, [warning] = drawn([])
    assert "γ (U+4E2D)" in svg
    assert "No installed font" in warning
    assert "No installed font" in svg
    svg, warnings = drawn([font_with("中", tmp_path / "only.ttf")])
    assert ('href="#Only-' in svg, warnings) == (True, [])


def test_the_preset_online_cifar_is_the_fields_table():
    table = load_comparison("online_cifar", ())
    assert (table.design.seeds, table.design.fresh_class_orders) == (5, True)
    streams = {(c.spec.data.source, c.spec.data.tasks, c.spec.params.get("buffer_size")) for c in table.cells}
    assert {own for own in streams if own[2]} == {("cifar10", 5, 1000), ("cifar100", 10, 5000)}
    assert {cell.spec.params["iterations"] for cell in table.cells} == {1}
