"""The manual builds, its examples run, and its tables and links are current."""

import doctest
import inspect
import re
import shutil
import subprocess
import sys

import pytest

import instaparam_core
import sweep
from instaparam_core.methods import BUILT_IN
from instaparam_core.methods.instaparam.params import InstAParamParams
from tests.browser import browser_page
from tests.manual.examples import ROOT, Reader, write_stand_in
from tests.manual.json_keys import assert_keys_are_as_listed, outcomes_by_row
from tests.manual.pages import PAGES_OF_TODAY, TODAY, follow_page
from tests.manual.reference import DOCS, PAGES
from tests.sweeps.in_process import in_process

MANUAL = [page for page in PAGES_OF_TODAY if page.is_relative_to(DOCS)]
RELEASED_KEYS = [
    page for page in ROOT.glob("tests/releases/*/examples/*.md") if "\n## JSON\n" in page.read_text("utf-8")
]


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    return write_stand_in(tmp_path_factory.mktemp("stand-in") / "sweep")


@pytest.mark.system
@pytest.mark.parametrize("page", TODAY)
def test_the_examples_run(page, tmp_path, stand_in):
    follow_page(Reader(tmp_path, stand_in), page, TODAY[page])


@pytest.mark.system
def test_the_json_keys_are_as_listed_today_and_in_each_release(tmp_path):
    outcomes = outcomes_by_row(tmp_path)
    assert_keys_are_as_listed(DOCS / "reference/outputs.md", outcomes)
    assert len(RELEASED_KEYS) == len(list(ROOT.glob("tests/releases/*/examples")))
    for page in RELEASED_KEYS:
        assert_keys_are_as_listed(page, outcomes, every_row=False)


def build(folder):
    return subprocess.run(
        [sys.executable, "-m", "zensical", "build", "--clean"], cwd=folder, capture_output=True, text=True
    )


@pytest.mark.system
def test_the_site_is_searched_from_disk_without_other_hosts_and_builds_only_if_its_links_hold(tmp_path):
    for folder in ("docs", "sweep", "instaparam_core", "tests/manual"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    built = build(tmp_path)
    assert built.returncode == 0, built.stdout + built.stderr
    site = "".join(page.read_text(encoding="utf-8") for page in (tmp_path / "site").rglob("*.html"))
    assert re.findall(r"<(?:script|link|img)\b[^>]*=\"(?:https?:)?//[^>]*", site) == []
    assert [name for name in sweep.__all__ if f'id="sweep.{name}"' not in site] == []

    with browser_page() as page:
        page.goto((tmp_path / "site/index.html").as_uri())
        page.locator(".md-search__button").click()
        page.get_by_role("combobox").fill("k-medoids")
        page.locator("a", has_text="medoids").first.click()
        page.wait_for_url(f"{(tmp_path / 'site/concepts/report.html').as_uri()}*")

    (tmp_path / "docs/index.md").write_text("# Manual\n\n[a link](concepts/search.md#no-such-heading)\n")
    broken = build(tmp_path)
    assert broken.returncode != 0
    assert "anchor does not exist" in broken.stdout + broken.stderr


@pytest.mark.parametrize(
    "page", [*PAGES_OF_TODAY, ROOT / "CHANGELOG.md", DOCS / "contributing.md"], ids=lambda page: page.stem
)
def test_links_lead_somewhere_in_the_repository(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("listing", ["README.md", "docs/index.md", "mkdocs.yml"])
def test_every_page_is_listed(listing):
    text = (ROOT / listing).read_text(encoding="utf-8")
    pages = [page.relative_to(DOCS).as_posix() for page in MANUAL if page != ROOT / listing]
    assert [page for page in pages if page not in text] == []


@pytest.mark.parametrize("page", PAGES)
def test_a_generated_page_is_current(page):
    assert (DOCS / page).read_text(encoding="utf-8") == PAGES[page](), "`make docs` writes it again"


def test_each_preset_and_each_baseline_is_described():
    spec, methods = ((DOCS / f"reference/{name}.md").read_text("utf-8") for name in ("spec", "methods"))
    assert [name for name in sweep.presets() if f"`{name}`" not in spec] == []
    assert [name for name in BUILT_IN if f"\n| `{name}` |" not in methods] == ["instaparam"]


def test_the_table_of_parameters_holds_the_defaults():
    text = (DOCS / "reference/methods.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| [^|]*`(\w+)` \| (\S*) \| (\S*) \|", text, re.M)
    written = {name: defaults for name, *defaults in rows}
    compact, paper = (
        InstAParamParams(model=model).model_dump(exclude={"model"}) for model in ("compact", "paper")
    )
    for name in compact:
        assert written[name] == [str(d[name]).lower().removesuffix(".0") for d in (compact, paper)], name


PUBLIC = [getattr(package, name) for package in (sweep, instaparam_core) for name in package.__all__]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_a_public_name_explains_its_arguments_and_has_an_example(public):
    text, _, example = inspect.getdoc(public).partition("Example:")
    assert ">>>" in example
    is_an_error = inspect.isclass(public) and issubclass(public, Exception)
    explained = re.findall(r"\w+", " ".join(re.findall(r"^    ([\w, ]+):", text, re.M)))
    assert sorted(explained) == sorted([] if is_an_error else inspect.signature(public).parameters)


@pytest.mark.system
def test_the_examples_in_docstrings_run(tmp_path, monkeypatch):
    """They go on from each other, beginning with a sweep."""
    monkeypatch.chdir(tmp_path)
    first = [sweep.sweep, sweep.status, sweep.export]
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    with in_process():
        for public in dict.fromkeys([*first, *PUBLIC]):
            for example in doctest.DocTestFinder(recurse=False).find(public):
                runner.run(example)
    assert runner.tries >= len(set(PUBLIC))
    assert not runner.failures
