"""The MLflow UI in a browser, as a new user meets it."""

import re
import shutil

import pytest
from playwright.sync_api import expect

import sweep
from sweep.results.compared import Compared
from sweep.results.who_wins import who_wins
from tests.browser import browser_page
from tests.sweeps.store.test_format_2 import FIXTURE
from tests.sweeps.tracking.fabricated import (
    add_confirmation,
    add_trial,
    empty_sweep,
    matrix,
    mixed_sweep,
    set_threshold,
    synced,
)
from tests.sweeps.tracking.processes import free_port, ui

pytestmark = pytest.mark.system
PATIENCE = {"timeout": 90_000}
BASIS = ": validation, one seed"
LED, WINNER = f"trial 2 (led the search){BASIS}", f"trial 0 (start, winner){BASIS}"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ui")
    directory = mixed_sweep(folder / "toy")
    add_confirmation(directory)
    with ui(synced(directory).path, "--port", free_port(), log=folder / "log") as (_, address):
        yield address


@pytest.fixture(scope="module")
def tab():
    with browser_page() as page:
        page.set_default_timeout(PATIENCE["timeout"])
        yield page


@pytest.fixture
def page(tab, address):
    """On the printed address. It may ask nothing of another host."""

    def record(request):
        requested.append(request.url)

    requested = []
    tab.goto("about:blank")
    tab.on("request", record)
    tab.goto(address)
    yield tab
    tab.remove_listener("request", record)
    assert [url for url in requested if not url.startswith(("http://127.0.0.1:", "blob:", "data:"))] == []


def expect_rows(page, *names):
    """The grid places its rows by index, in any order in the document."""
    for index, name in enumerate(names):
        expect(page.locator(f'.ag-row[row-index="{index}"] a').first).to_have_text(name, **PATIENCE)
    expect(page.get_by_text(f"{len(names)} matching run")).to_be_visible(**PATIENCE)


def choose_view(page, name, objective="validation forgetting"):
    page.get_by_role("button", name=f"Trials that can win, by {objective}").click()
    page.get_by_text(name).click()


def heading(page, name):
    return page.get_by_role("columnheader").filter(has_text=re.compile(f"^\\s*{name}\\s*$")).first


def test_it_opens_on_the_eligible_trials_by_forgetting(page):
    expect_rows(page, LED, WINNER)
    for name in ("average_forgetting", "average_accuracy", "lr", "decay"):
        expect(heading(page, name)).to_be_visible()
    expect(heading(page, "fault")).to_have_count(0)  # the same in all trials
    expect(page.get_by_text("Model registry")).to_be_visible()  # not the pages for language models
    expect(page.get_by_text("MLflow Assistant")).not_to_be_visible()


def test_sorting_all_trials_by_forgetting_puts_the_unfinished_last(page):
    choose_view(page, "All trials, by validation accuracy")
    expect(page.get_by_text("5 matching runs")).to_be_visible(**PATIENCE)
    heading(page, "average_forgetting").get_by_text("average_forgetting").click()
    unfinished = ["trial 4 (failed)", f"trial 3 (stopped after task 2){BASIS}"]
    complete = [f"trial 1 (not accurate enough){BASIS}", LED, WINNER]
    expect_rows(page, *reversed(complete), *unfinished)
    heading(page, "average_forgetting").get_by_text("average_forgetting").click()
    expect_rows(page, *complete, *unfinished)


def go_back_from_a_trial(page):
    page.locator('.ag-row[row-index="0"] a').first.click()
    expect(page.get_by_role("tab", name="Artifacts")).to_be_visible(**PATIENCE)
    page.go_back()


@pytest.mark.parametrize("leave", [go_back_from_a_trial, lambda page: page.reload()], ids=["back", "reload"])
def test_the_table_its_sorting_and_the_charts_outlast_leaving_the_page(page, leave):
    expect_rows(page, LED, WINNER)
    heading(page, "average_forgetting").get_by_text("average_forgetting").click()
    expect_rows(page, WINNER, LED)
    leave(page)
    for name in ("average_forgetting", "average_accuracy", "lr", "decay"):
        expect(heading(page, name)).to_be_visible(**PATIENCE)
    expect_rows(page, WINNER, LED)
    page.locator("label:has(input[value=CHART])").click()
    expect(page.locator(".parcoords .dimension")).to_have_count(4, **PATIENCE)


def test_selected_runs_are_compared_on_what_was_searched(page):
    for index in range(2):
        page.locator(f'.ag-row[row-index="{index}"] input[type=checkbox]').first.click()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text("Comparing 2 Runs")).to_be_visible(**PATIENCE)
    expect(page.locator(".parcoords .axis-title")).to_contain_text(["decay", "lr"], **PATIENCE)


def test_the_charts_have_parallel_coordinates_and_a_curve_a_task(page):
    expect(page.get_by_text("2 matching runs")).to_be_visible(**PATIENCE)
    page.locator("label:has(input[value=CHART])").click()
    expect(page.locator(".parcoords .dimension")).to_have_count(4, **PATIENCE)
    expect(page.locator(".parcoords .dimension")).to_contain_text(["decay", "lr"])

    page.get_by_placeholder("Search metric charts").fill("accuracy/task_1")
    curves = page.locator(".js-plotly-plot").filter(has_text="Step").locator(".trace:has(.point)")
    expect(curves).to_have_count(2, **PATIENCE)
    expect(curves.first.locator(".point")).to_have_count(3)
    colours = curves.locator(".js-line").evaluate_all("lines => lines.map(line => line.style.stroke)")
    assert set(colours) == {"rgb(31, 119, 180)", "rgb(255, 127, 14)"}


def test_a_trial_shows_its_matrix(page):
    page.get_by_role("link", name="trial 2").click()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("accuracy_matrix.csv").click()
    expect(page.get_by_role("cell", name="0.90625")).to_have_count(3, **PATIENCE)
    page.get_by_text("accuracy_matrix.png").click()
    page.wait_for_function(
        "[...document.images].some(i => i.src.startsWith('blob:') && i.naturalWidth > 100)"
    )


def test_the_parent_shows_the_verdict_and_the_report(page):
    choose_view(page, "The sweep: winner and report")
    page.get_by_role("link", name="sweep: trial 0 was not").click()
    expect(page.get_by_text("Trial 0 wins on validation, over 2 fresh seeds.")).to_be_visible(**PATIENCE)
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("report.html", exact=True).click()
    expect(page.frame_locator("iframe").get_by_role("heading", level=1)).to_contain_text("toy", **PATIENCE)


def test_confirming_runs_have_a_view_of_their_own(page):
    choose_view(page, "Confirming runs")
    expect(page.get_by_text("4 matching runs")).to_be_visible(**PATIENCE)
    expect(heading(page, "confirm/validation/average_forgetting")).to_be_visible()


def test_a_race_is_a_tree_of_trials_and_their_runs(tab, tmp_path, quick_pictures):
    def unfold(name):
        tab.locator(".ag-row").filter(has_text=name).locator("button").first.click()

    race = shutil.copytree(FIXTURE / "sweep", tmp_path / "race")
    sweep.sync(race)
    with ui(race, "--port", free_port(), log=tmp_path / "log") as (_, address):
        tab.goto(address)
        choose_view(tab, "Trials, with their runs below", objective="train/spread")
        unfold("sweep: trial 7")
        unfold("trial 7 (winner)")
        below = tab.get_by_role("link", name=re.compile("^trial 7, "))
        expect(below).to_have_count(3, **PATIENCE)
        names = ["trial 7, short run of 30 images a task", "trial 7, seed 0", "trial 7, seed 10000"]
        assert sorted(below.all_inner_texts()) == sorted(f"{name}: validation" for name in names)
        assert heading(tab, "Run Name").bounding_box()["width"] > 300  # the UI's own cuts these names short


def test_a_comparison_opens_on_its_test_table(tab, tmp_path, quick_pictures):
    shutil.unpack_archive(FIXTURE / "comparison.tar.xz", tmp_path)
    sweep.sync(tmp_path / "comparison")
    compared = Compared.read(tmp_path / "comparison")
    cells = sorted(
        compared.cells, key=lambda c: (compared.settings.index(c.record.setting), c.is_upper_bound)
    )

    def names(chosen):
        basis = f"test, mean of {compared.record.seeds} fresh seeds"
        return [re.compile(f"^{c.record.method}.*: {basis} \\(trial {c.contender.trial}\\)$") for c in chosen]

    with ui(tmp_path / "comparison", "--port", free_port(), log=tmp_path / "log") as (_, address):
        tab.goto(address)
        expect_rows(tab, *names(cells))
        expect(tab.get_by_text(who_wins(compared).headline)).to_be_visible(**PATIENCE)
        expect(heading(tab, "average_accuracy")).to_have_count(0)
        expect(heading(tab, "test/average_accuracy")).to_be_visible()
        mean = str(cells[0].test.average_accuracy.mean)[:8]
        expect(tab.locator('.ag-row[row-index="0"]').filter(has_text=mean)).to_have_count(1)
        setting = compared.settings[-1]
        tab.get_by_label("Saved views").select_option(label=f"The test table in {setting}")
        expect_rows(tab, *names(cell for cell in cells if cell.record.setting == setting))


def test_several_sweeps_share_a_table_even_if_one_has_no_eligible_trial(tab, tmp_path, quick_pictures):
    first, second = empty_sweep(tmp_path / "first"), empty_sweep(tmp_path / "second")
    add_trial(first, 0, matrix(0.5, 0))
    add_trial(second, 0, matrix(0.75, 0))
    set_threshold(second, 0.99)
    rows = f"second: trial 0 (start, not accurate enough){BASIS}", f"first: trial 0 (start, leads){BASIS}"
    with ui(synced(first).path, synced(second).path, "--port", free_port(), log=tmp_path / "log") as (
        _,
        address,
    ):
        tab.goto(address)
        expect_rows(tab, *rows)
        for leave in (go_back_from_a_trial, type(tab).reload):
            leave(tab)
            expect(heading(tab, "average_forgetting")).to_be_visible(**PATIENCE)
            expect_rows(tab, *rows)
        tab.get_by_label("Saved views").select_option(label="The sweep: winner and report")
        expect_rows(tab, "second: sweep", "first: sweep: trial 0 leads")
