"""A program that follows the manual of a release keeps working. Never edit a release's examples.

A page whose examples are still today's is run by tests/test_docs.py, and not again here. Of the others, CI
runs the latest release's, and `make test-soak` the earlier ones'.
"""

import inspect
import json
import re
from pathlib import Path

import numpy as np
import pytest
import typer

import sweep
from sweep.cli import app
from tests.commands import instaparam
from tests.manual.examples import Block, Reader, write_stand_in
from tests.manual.pages import differing_from_today, examples_in, follow_page

HERE = Path(__file__).parent
LATEST = "cb882eb"
ONLY_PARSED = {
    "4c7d2a5": {"README": 1, "clusters": 2, "mlflow": 4, "results": 4},
    "60f163c": {"README": 1, "clusters": 5, "ray-clusters": 2, "mlflow": 5, "results": 8, "scenarios": 2},
    "cb882eb": {"mlflow": 4, "slurm": 5, "ray-clusters": 2, "results": 8, "existing-code": 1},
}
"""How many commands of each release's pages need a download, a cluster or a server."""
MANUALS = {
    folder.parent.name: examples_in(sorted(folder.glob("*.md"))) for folder in sorted(HERE.glob("*/examples"))
}
COMMANDS = (HERE / "60f163c/examples/commands.md").read_text(encoding="utf-8")
REGENERATING_THE_SCHEMA = "python -c 'import json, sweep.spec as s;"
"""A maintainer's command in 4c7d2a5's manual, for which `make docs` stands since the next release."""


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    return write_stand_in(tmp_path_factory.mktemp("stand-in") / "sweep")


def random_splits(count, classes):
    images, labels = np.random.default_rng(0).integers(256, size=(count, 8, 8)), np.arange(count) % classes
    return {"x_train": images[40:], "y_train": labels[40:], "x_test": images[:40], "y_test": labels[:40]}


def prepare_for_an_earlier_page(reader, page):
    """Gives the reader what the first two manuals take for granted."""
    if page == "spec":
        np.savez(reader.folder / "birds.npz", **random_splits(480, classes=20))
    if page == "data":
        reader.variables = {"numpy": np, **random_splits(80, classes=2)}
    if page == "baselines":
        reader.base_spec = {"method": "replay"}


def check_an_earlier_page(reader, release, page):
    def trials_of(directory):
        return sweep.status(reader.folder / directory).trials

    if page == "data":
        data = {"source": "npz", "path": str(reader.folder / "pets.npz"), "tasks": 1}
        assert len(sweep.train({"data": data}, quiet=True).test.accuracy_matrix) == 1
    if page == "baselines":
        assert trials_of("sweeps/example-0")[0].params["optimizer"] == "sgd"
    if page == "results":
        assert [trial.params["mu"] for trial in trials_of("mu")] == [0.001, 0.7]
        assert sweep.status(reader.folder / "alone").confirmed == 0
    if page == "spec":
        assert len(reader.printed) == {"4c7d2a5": 2, "60f163c": 4}[release]
    if (release, page) == ("60f163c", "spec"):
        assert trials_of("sweeps/example-3")[1].params["iterations"] == 3


@pytest.mark.parametrize(
    ("release", "page"),
    [
        pytest.param(release, page, marks=pytest.mark.system if release == LATEST else pytest.mark.soak)
        for release, pages in MANUALS.items()
        for page in differing_from_today(pages)
    ],
)
def test_the_examples_that_differ_from_todays_run(release, page, tmp_path, stand_in):
    reader = Reader(tmp_path, stand_in)
    blocks = [
        Block(language, text.replace("METHOD", "instaparam"))  # as the page tells the reader to
        for language, text in MANUALS[release][page]
        if not text.startswith(REGENERATING_THE_SCHEMA)
    ]
    if release != LATEST:
        prepare_for_an_earlier_page(reader, page)
    follow_page(reader, page, blocks, ONLY_PARSED[release])
    if release != LATEST:
        check_an_earlier_page(reader, release, page)


@pytest.mark.system
def test_each_export_writes_its_files(stand_in, tmp_path):
    rows = re.findall(r"^\| `.*` \| (`\..*?`) \|", COMMANDS, re.M)
    suffixes = [suffix for row in rows for suffix in re.findall(r"\.\w+", row)]
    for suffix in suffixes:
        instaparam("export", stand_in, "--out", tmp_path / f"best{suffix}")
    instaparam("export", stand_in, "--out", tmp_path / "best.yaml", "--top", 2)
    assert len(suffixes) == 9
    expected = {"best-2.yaml", "best-progress.pdf", "best-matrix.svg", *(f"best{each}" for each in suffixes)}
    assert expected <= {file.name for file in tmp_path.iterdir()}
    assert "origin" in json.loads((tmp_path / "best.json").read_text())


def test_each_flag_and_argument_is_still_taken():
    commands = typer.main.get_command(app).commands
    usages = re.findall(r"^\| `instaparam (\w+)(.*?)`", COMMANDS, re.M)
    for name in ("sweep", "confirm"):
        section = COMMANDS.partition(f"\n## {name}\n")[2].partition("\n## ")[0]
        usages += [(name, flags) for flags in re.findall(r"^\| (`--.*?) \|", section, re.M)]
    calls = re.findall(r"`sweep\.(\w+)\((.*?)\)`", COMMANDS)
    assert (len(usages), len(calls)) == (22, 13)
    for name, usage in usages:
        taken = {flag for option in commands[name].params for flag in option.opts}
        assert set(re.findall(r"--[\w-]+", usage)) <= taken, name
    for name, arguments in calls:
        positional = [each for each in arguments.split(", ") if "=" not in each]
        keywords = dict.fromkeys(re.findall(r"(\w+)=", arguments))
        inspect.signature(getattr(sweep, name)).bind(*positional, **keywords)
