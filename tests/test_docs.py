"""The manual's examples run, and its tables and links are current."""

import doctest
import inspect
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

import instaparam_core
import sweep
from instaparam_core.methods import BUILT_IN
from instaparam_core.methods.instaparam.params import InstAParamParams
from sweep.cli import app
from tests.commands import instaparam
from tests.sweeps.in_process import in_process, without_ray
from tests.sweeps.toy import mlflow_runs

ROOT = Path(__file__).parent.parent


def follow(page, folder):
    """Saves each block that opens with a file's name, runs each shell block, and gives the outputs."""
    outputs = {}
    for language, block in re.findall(
        r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S
    ):
        if language != "sh":
            name, _, content = block.partition("\n")
            (folder / name.removeprefix("# ")).write_text(content)
            continue
        for command in block.splitlines():
            program, *arguments = shlex.split(command)
            if program == "instaparam":
                outputs[command] = instaparam(*arguments, cwd=folder).stdout
            else:
                assert program == "python"
                outputs[command] = subprocess.check_output(
                    [sys.executable, *arguments], cwd=folder, text=True
                )
    return outputs


@pytest.mark.system
def test_the_first_sweep(tmp_path):
    with in_process():
        outputs = follow("first-sweep.md", tmp_path)
    status = sweep.status(tmp_path / "sweeps" / "mine")
    assert len(status.trials) == 8
    assert rf"{status.confirmed} (winner) &" in (tmp_path / "results.tex").read_text()
    classes, predictions = map(yaml.safe_load, outputs["python predict.py"].splitlines())
    assert classes == ["digit 2", "digit 3"]
    assert predictions.count("digit 3") > 0.75 * len(predictions)


@pytest.mark.system
def test_your_own_method(tmp_path):
    with without_ray():
        run = json.loads(follow("own-method.md", tmp_path)["instaparam train export/best.yaml --json"])
    assert len((tmp_path / "sharp.py").read_text().splitlines()) <= 20
    assert sweep.train(tmp_path / "sharp.yaml", quiet=True).test.average_accuracy > 0.6
    assert len((tmp_path / "anchored.py").read_text().splitlines()) < 40
    status = sweep.status(tmp_path / "sweeps" / "anchored")
    assert run["validation"] == status.trials[status.best].validation.model_dump()
    assert run["validation"]["learning_accuracy"] > 0.7
    assert run["parameter_count"] == 650
    runs = mlflow_runs(tmp_path / "sweeps" / "anchored")[1]
    assert sum("trial_number" in run.data.tags for run in runs) == 6


@pytest.mark.system
def test_comparing_methods(tmp_path):
    with in_process():
        follow("compare.md", tmp_path)
    assert [cell.state for cell in sweep.status(tmp_path / "sweeps" / "table").cells] == ["complete"] * 8
    assert r"\textbf" in (tmp_path / "table.tex").read_text()


def test_each_baseline_has_a_section():
    headings = re.findall(r"^## `(\w+)`", (ROOT / "docs" / "baselines.md").read_text(), re.M)
    assert sorted([*headings, "instaparam"]) == sorted(BUILT_IN)


def test_the_table_of_parameters_holds_the_defaults():
    rows = re.findall(r"^\| `(\w+)` \| ?(\S*) \| ?(\S*) \|", (ROOT / "docs" / "method.md").read_text(), re.M)
    written = {name: cells for name, *cells in rows}
    compact, paper = (
        InstAParamParams(model=model).model_dump(exclude={"model"}) for model in ("compact", "paper")
    )
    for name in compact:
        assert written[name] == [str(d[name]).lower().removesuffix(".0") for d in (compact, paper)], name


def test_every_command_and_flag_is_described():
    text = (ROOT / "docs" / "commands.md").read_text()
    for name, command in typer.main.get_command(app).commands.items():
        assert f"instaparam {name}" in text
        assert [
            flag for option in command.params for flag in option.opts if flag[0] == "-" and flag not in text
        ] == []
    assert [name for name in sweep.__all__ if f"sweep.{name}" not in text] == []


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    pages = sorted((ROOT / "docs").glob("*.md"))
    for page in [ROOT / "README.md", *pages]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
    assert [
        page.name for page in pages if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()
    ] == []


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
