"""Research code and a notebook, with nothing replaced: the command, Ray and MLflow."""

import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import sweep
from tests.commands import wait_until
from tests.core.builders import digits
from tests.sweeps.own.methods import write_research
from tests.sweeps.toy import mlflow_runs

pytestmark = pytest.mark.system


def test_one_figure_under_train_in_a_sweep_and_from_the_export(tmp_path, monkeypatch):
    project = write_research(tmp_path / "project")
    (project / "sweep.py").write_text("raise SystemExit('the user has a script of our name')")
    command = [Path(sys.executable).with_name("instaparam"), "sweep", "spec.yaml", "--out", tmp_path / "out"]
    with subprocess.Popen(command, cwd=project, stderr=subprocess.PIPE, text=True) as driver:
        wait_until(lambda: (tmp_path / "out/method_files.txt").exists() or driver.poll() is not None)
        for name in ("noise.py", "resnet.py", "checkpoints/trunk.pt"):
            (project / name).write_text("edited while the sweep runs")
        _, messages = driver.communicate(timeout=600)
    assert driver.returncode == 0, messages
    assert "Warning" not in messages
    shutil.rmtree(project)
    write_research(project)

    status = sweep.status(tmp_path / "out")
    best = status.trials[status.best]
    assert [trial.state for trial in status.trials] == ["complete"] * 3
    monkeypatch.chdir(project)
    trained = sweep.train("spec.yaml", overrides={"params": best.params}, quiet=True)
    assert trained.validation == best.validation
    assert trained.test.average_accuracy > 0.7

    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)
    sweep.export("out", "export/best.yaml")
    assert sweep.train("export/best.yaml", quiet=True).test == trained.test
    model, data = sweep.load_model(sweep.export("out", "export/best.pt")[0]), digits()
    right = np.array(model.predict(data.x_test), int) == data.y_test
    assert [right[data.y_test // 2 == task].mean() for task in range(5)] == trained.test.accuracy_matrix[-1]

    client, runs = mlflow_runs(tmp_path / "out")
    [run] = (run for run in runs if run.data.tags.get("trial_number") == str(best.number))
    assert Path(client.download_artifacts(run.info.run_id, "output.txt", ".")).read_text() == best.output
    assert best.output.startswith("task 0: 78 stored\n")


def distinct_notebooks():
    """Today's example, and each release's whose code is not the same."""
    root, by_code = Path(__file__).parents[3], {}
    for file in [root / "examples/notebook.ipynb", *sorted(root.glob("tests/releases/*/examples/*.ipynb"))]:
        cells = nbformat.read(file, as_version=4).cells
        by_code.setdefault(tuple(cell.source for cell in cells if cell.cell_type == "code"), file)
    return list(by_code.values())


@pytest.mark.parametrize("file", distinct_notebooks())
def test_the_example_notebook_runs_and_shows_tables(tmp_path, file):
    notebook = nbformat.read(file, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("<table>" in output.get("data", {}).get("text/html", "") for output in outputs) == 4
    printed = "".join(output.get("text", "") for output in outputs)
    assert "Sweep digits" in printed
    assert "\x1b" not in printed
    assert "\nWarning" not in printed
