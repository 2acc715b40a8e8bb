"""A script is swept, confirmed, compared, tracked and exported like any method."""

import json
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean

import psutil
import pytest
import yaml

import sweep
from instaparam_core.data.sources import load_dataset
from sweep import InputError, SweepError
from sweep.results import Results
from sweep.runner.script_results import read_matrix
from sweep.runner.training import stream_of
from sweep.spec import load_spec
from sweep.spec.comparison import load_comparison
from sweep.user_code.finding import code_of
from tests.commands import instaparam, wait_until
from tests.sweeps.in_process import WorkerRunner, in_process, with_runner, without_mlflow, without_ray
from tests.sweeps.toy import mlflow_runs

COMMAND = f"{shlex.quote(sys.executable)} -IS main.py --lr {{lr}} --seed {{seed}} --eval={{split}}"
SPACE = {"lr": {"low": 1e-3, "high": 1, "log": True}}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "my code").mkdir()
    shutil.copy(Path(__file__).with_name("main.py"), folder)
    return folder


def spec_in(folder, more="", script=None, **keys):
    spec = {"method": {"command": f"{COMMAND} {more}", **(script or {})}, "space": SPACE}
    spec |= {"objective": {"maximize": "average_accuracy"}, "search": {"trials": 3, "pruner": "none"}}
    (folder / "mine.yaml").write_text(yaml.safe_dump(spec | keys))
    return folder / "mine.yaml"


def calls(folder):
    return [json.loads(line) for line in (folder / "calls.jsonl").read_text().splitlines()]


def swept(spec, **options):
    with in_process():
        return sweep.sweep(spec, out=spec.parents[1] / "out", quiet=True, **options)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_goes_from_a_sweep_to_every_output(folder, tmp_path):
    out, spec = tmp_path / "out", spec_in(folder)
    assert "not known before it has run" in instaparam("sweep", spec, "--dry-run").stdout
    with without_ray():
        instaparam("sweep", spec, "--out", out)
        assert [(call["eval"], call["seed"]) for call in calls(folder)] == [("validation", 0)] * 3
        confirmed = sweep.confirm(out, top=1, seeds=2, quiet=True)
    status = sweep.status(out)
    assert status.trials[0].params == {"lr": 0.0316}
    assert status.trials[0].means["average_forgetting"] == pytest.approx(0.075)
    assert (status.trials[0].parameter_count, status.trials[0].stored_bytes) == (None, None)

    sweep.export(out, tmp_path / "elsewhere/best.yaml")
    tests = [sweep.train(tmp_path / "elsewhere/best.yaml", overrides={"seed": seed}).test for seed in (1, 2)]
    mean = confirmed.trials[0].test.average_accuracy.mean
    assert mean == pytest.approx(fmean(test.average_accuracy for test in tests))
    assert mean != confirmed.trials[0].validation.average_accuracy.mean
    for text in (sweep.export(out, format="latex"), sweep.report(out).read_text()):
        assert f"{100 * mean:.2f}" in text
        assert "main.py" in text
    tracked = [run.data.metrics.get("confirm/test/average_accuracy") for run in mlflow_runs(out)[1]]
    assert {test.average_accuracy for test in tests} <= set(tracked)
    assert "rough estimate, judged by its runs" in instaparam("sweep", out, "--trials", 9, "--dry-run").stdout
    with pytest.raises(InputError, match="only it can save its weights"):
        sweep.export(out, tmp_path / "best.pt")


@pytest.mark.parametrize(("more", "fractions"), [("", {1}), ("--fraction {fraction}", {0.111, 1})])
def test_it_gets_short_runs_if_it_takes_a_fraction(folder, more, fractions):
    status = swept(spec_in(folder, more, search={"budget": 6}))
    assert {call["fraction"] for call in calls(folder)} == fractions
    assert 1e-3 < status.trials[status.best].params["lr"] < 0.1


def test_a_value_is_one_argument_whatever_it_holds(folder):
    text = "a b'; touch made $(touch made) {seed}"
    swept(spec_in(folder, "--order {copy}", {"splits": {"validation": 10, "test": 0}}, params={"copy": text}))
    assert {(call["order"], call["eval"]) for call in calls(folder)} == {(text, "10")}
    assert not (folder / "made").exists()


def test_each_fault_fails_its_own_trial_with_the_cause(folder):
    causes = {
        "": None,
        "raise": "main.py ended with exit code 1: MemoryError: the script was told to fail",
        "hang": "main.py has hung: it neither printed nor computed for 1 s",
        "ask": "EOFError",
        "silent": "ended without writing the file that INSTAPARAM_RESULT names",
        "early": "wrote a matrix of 2 rows, and one of 3 in another run",
    }
    keys = {"params": {"lr": 0.01}, "space": {"mode": [*causes]}, "search": {"sampler": "grid"}}
    spec = spec_in(folder, "--mode {mode}", {"idle_seconds": 1}, **keys)
    with with_runner(WorkerRunner), without_mlflow():
        trials = {trial.params["mode"]: trial for trial in sweep.sweep(spec, out=folder / "out").trials}
    assert (trials[""].state, trials.pop("").output) == ("complete", "training\n")
    assert [mode for mode, trial in trials.items() if causes[mode] not in trial.error] == []
    assert "Traceback" in trials["raise"].traceback
    wait_until(lambda: has_ended(int((folder / "child.pid").read_text())), timeout=20)


def test_it_starts_over_when_it_is_killed_and_fails_the_fourth_time(folder):
    """143 is how a shell tells of a SIGTERM to its command. Those starts together outlast the time limit."""
    starts = {"SIGKILL": 4, "SIGTERM": 4, "143": 4, "too large": 4, "raise": 1}
    search = {"sampler": "grid", "trial_timeout_seconds": 4}
    keys = {"params": {"lr": 0.01}, "space": {"mode": [*starts]}, "search": search}
    with with_runner(WorkerRunner), without_mlflow():
        trials = sweep.sweep(spec_in(folder, "--mode {mode}", **keys), out=folder / "out").trials
    errors = {trial.params["mode"]: trial.error for trial in trials if trial.state != "complete"}
    assert errors.keys() == {"too large", "raise"}
    assert "main.py was ended by signal 9" in errors["too large"]
    assert Counter(call["mode"] for call in calls(folder)) == starts


def test_it_does_not_outlive_a_launch_that_is_killed(folder):
    program = f"from sweep.process.program import *; run_program({[sys.executable, 'main.py', '--mode=hang']}, {str(folder)!r}, {{}}, None)"  # noqa: E501
    with subprocess.Popen([sys.executable, "-c", program]) as launch:
        child = wait_until(lambda: (file := folder / "child.pid").exists() and file.read_text())
        launch.kill()
    wait_until(lambda: has_ended(int(child)) and has_ended(calls(folder)[0]["pid"]), timeout=20)


def test_it_resumes_with_a_wider_range_but_not_after_an_edit_of_what_it_imports(folder):
    (folder / "main.py").write_text((folder / "main.py").read_text() + "if False: import parts.net\n")
    (folder / "parts").mkdir()
    (folder / "parts/net.py").write_text("WIDTH = 1\n")
    swept(spec := spec_in(folder))
    (folder / "plot.py").write_text("")
    assert len(swept(spec, trials=4, overrides={"space.lr.low": 1e-5}).trials) == len(calls(folder)) == 4
    (folder / "parts/net.py").write_text("WIDTH = 2\n")
    with pytest.raises(InputError, match=r"parts/net\.py has changed"):
        swept(spec)
    with pytest.raises(InputError, match=r"method\.command: "):
        swept(spec_in(folder, "--order 1"))


def test_its_code_is_what_the_command_names_and_what_that_leads_to(folder):
    files = {
        "run.sh": 'exec python src/train.py -c ./deep.toml "$@"',
        "src/train.py": "import net",
        "src/net.py": "",
    }
    files |= dict.fromkeys(
        ["deep.toml", "cfg.json", "fit.R", "run.log", "out.json", "other.py", "listed.txt"], ""
    )
    for name, text in (files | {".instaparamignore": "out.json"}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    command = f"{sys.executable} run.sh --cfg=cfg.json fit.R run.log out.json {{seed}} {{split}}"
    (folder / "mine.yaml").write_text(yaml.safe_dump({"method": {"command": command}, "files": "listed.txt"}))
    watched = code_of(load_spec(folder / "mine.yaml", searching=True)).digests
    assert watched.keys() == files.keys() - {"run.log", "out.json", "other.py"} | {"main.py"}


def test_scripts_with_different_numbers_of_tasks_are_not_ranked(folder):
    rows = {mode: {"method": {"command": f"{COMMAND} --mode {mode}"}} for mode in ("whole", "early")}
    (folder / "table.yaml").write_text(yaml.safe_dump({"methods": rows, "params": {"lr": 0.01}, "seeds": 2}))
    with in_process():
        table = sweep.compare(folder / "table.yaml", out=folder / "out", trials=1, quiet=True)
    assert [cell.best_in for cell in table.cells] == [[], []]
    assert "They differ in tasks: 2 in early; 3 in whole." in sweep.export(folder / "out")


def test_an_edit_during_a_launch_reaches_no_run(folder):
    spec = spec_in(folder, "--mode edit")
    with with_runner(WorkerRunner), without_mlflow(), pytest.raises(SweepError, match="changed while"):
        sweep.sweep(spec, out=folder / "out")
    assert len(calls(folder)) == 1


def test_in_a_comparison_it_gets_the_class_orders_of_the_others(folder):
    rows = {
        "mine": {"method": {"command": f"{COMMAND} --order {{class_order}}"}, "space": SPACE},
        "leaky": {"method": {"command": f"{COMMAND} --mode 'one split' --order {{class_order_seed}}"}},
        "slda": {"params": {"backbone": "identity"}},
    }
    rows["leaky"] |= {"params": {"lr": 0.5}, "space": {}}
    spec = {"data": {"source": "digits", "tasks": 3}, "methods": rows, "seeds": 2, "search": {"trials": 1}}
    (folder / "table.yaml").write_text(yaml.safe_dump(spec))
    with in_process():
        table = sweep.compare(folder / "table.yaml", out=folder / "out", fresh_class_orders=True, quiet=True)
    cells = {cell.method: cell for cell in table.cells}
    assert "average_accuracy" not in cells["leaky"].best_in

    slda = Results.read(cells["slda"].directory)
    orders = [
        ",".join(
            stream_of(
                slda.spec.run().with_class_order(run.class_order_seed), load_dataset(slda.spec.data)
            ).class_names
        )
        for run in slda.fresh_runs.values()
    ]
    assert [call["order"] for call in calls(folder) if call["eval"] == "test" and not call["mode"]] == orders
    assert len(set(orders)) == 2
    text = sweep.export(folder / "out")
    assert "its own stream, splits and evaluation: leaky and mine." in text
    assert "The class orders of leaky come from the script" in text
    assert "leaky wrote the same matrices for both splits" in text


def test_its_scores_never_stand_under_a_stream_that_it_was_not_told_of(folder):
    row = {"method": {"command": f"{COMMAND} --order {{dataset}}"}, "space": SPACE, "params": {}}
    settings = {"digits": {}, "MNIST": {"data.source": "mnist"}}
    table = {"data": {"source": "digits"}, "methods": {"mine": row}, "params": {"dataset": "digits"}}
    with pytest.raises(InputError, match=r"digits and MNIST differ in data\.source"):
        load_comparison(table | {"settings": settings}, ())
    settings["MNIST"]["params.dataset"] = "mnist"
    assert len(load_comparison(table | {"settings": settings}, ()).cells) == 2
    with pytest.raises(InputError, match="would not be told"):
        sweep.confirm(swept(spec_in(folder)).directory, overrides={"protocol.batch_size": 5})


def test_fresh_class_orders_need_a_placeholder(folder):
    with pytest.raises(InputError, match="all its runs would have one order"):
        sweep.confirm(swept(spec_in(folder)).directory, fresh_class_orders=True)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("python main.py --lr {lr} --seed {seed}", r"must give the script \{split\}"),
        ("python main.py --lr {lr} --eval {split}", r"must give the script \{seed\}"),
        ("python main.py {lr} {seed} {split} > log", "no shell reads it"),
        ("python main.py {lr} {seed} {split} $HOME", "no shell reads it"),
        ("A=1 python main.py {lr} {seed} {split}", "begin with: env A=1"),
        ("python 'main.py {lr} {seed} {split}", "no closing quotation"),
        ("python main.py {lr} {seed} {split} {decay}", r"\{decay\} needs a value"),
        ("python main.py {rate} {seed} {split}", "space.lr: main.py has no such parameter"),
        ("python main.py {lr} {seed} {split} {class_order}", "lists the classes of `data`"),
        ("main.py {lr} {seed} {split}", "begin with: python main.py"),
    ],
)
def test_a_wrong_command_is_refused(folder, command, said):
    with pytest.raises(InputError, match=said):
        swept(spec_in(folder, script={"command": command}))
    assert not (folder.parent / "out").exists()


def test_a_range_is_of_floats_if_trial_0_is(folder):
    spec = spec_in(folder, params={"lr": 0.5}, space={"lr": {"low": 0, "high": 1}})
    assert not load_spec(spec, searching=True).space["lr"].whole


@pytest.mark.parametrize(
    "written",
    [
        b"[[0.5], [0, 1]]",
        b"\xef\xbb\xbf[[0.5, NaN],\r\n [0.0, 1.0]]\r\n",
        "[[5e-1, null], [0, 1]]".encode("utf-16"),
    ],
)
def test_a_matrix_may_be_square_and_in_any_encoding_of_json(tmp_path, written):
    (tmp_path / "result").write_bytes(written)
    assert read_matrix(tmp_path / "result") == [[0.5], [0.0, 1.0]]


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("", "not one JSON value"),
        ("[[0.5]]\n[[0.5], [0.5, 0.5]]", "not one JSON value"),
        ("[0.5, 0.6]", "not a list of rows"),
        ("[[0.5, 0.6]]", r"rows of the lengths \[2\]"),
        ("[[98.5], [50, 97]]", "98.5 in row 1.*divide by 100"),
        ("[[0.5], [NaN, 0.5]]", "NaN in row 2"),
        ("[[true]]", "true in row 1"),
        ("[[0.9, 0.8, 0.7], [0, 0.9, 0], [0, 0, 0.9]]", "Transpose it"),
        ("[[0.9, 0.8], [NaN, 0.9]]", "only above its diagonal"),
        ("[[0.9, 0.8, 0.7], [0.5, 0.9, 0.8], [0.5, 0.5, 0.9]]", "better before they are learned"),
    ],
)
def test_a_wrong_matrix_is_named(tmp_path, written, said):
    (tmp_path / "result").write_text(written)
    with pytest.raises(ValueError, match=said):
        read_matrix(tmp_path / "result")


@pytest.mark.parametrize(
    "rows",
    [
        [[0.5, 0.7, 0.9]] * 3,  # a frozen model, on tasks that get easier
        [[0.98, 0.55, 0.5], [0.45, 0.98, 0.52], [0.4, 0.48, 0.98]],  # all is forgotten, down to chance
        [[0.95, 0.8, 0.6], [0.8, 0.95, 0.8], [0.6, 0.8, 0.95]],  # rotations
        [[0.99, 0.5, 0.5], [0.5, 0.8, 0.5], [0.5, 0.5, 0.7]],
        [[0.91, 0.91, 0.88], [0.07, 0.07, 0.07], [0.07, 0.07, 0.07]],  # it collapses, on tasks that are alike
        [[0.9, 0.85, 0.8], [0.85, 0.9, 0.85], [0.3, 0.35, 0.4]],
    ],
)
def test_a_square_matrix_that_makes_sense_as_it_is_is_taken(tmp_path, rows):
    (tmp_path / "result").write_text(json.dumps(rows))
    assert read_matrix(tmp_path / "result") == [row[:after] for after, row in enumerate(rows, 1)]
