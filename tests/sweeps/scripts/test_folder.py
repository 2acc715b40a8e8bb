"""The small files in a script's folder are its code, unless it writes them. Its libraries count too."""

import os
import shutil
import signal
import venv
from pathlib import Path

import pytest
import yaml

import sweep
from sweep import InputError, SweepError
from sweep.spec.script import Script
from sweep.user_code.script_code import script_code
from tests.commands import start, wait_until
from tests.sweeps.in_process import in_process
from tests.sweeps.scripts.test_interruptions import calls, swept, write  # noqa: F401 - a fixture

# ruff: noqa: F811 - the fixture
READS_AND_WRITES = """
pathlib.Path("results.json").write_text(str(time.time()))
pathlib.Path(f"history-{lr}.txt").write_text(str(time.time()))
if split == "test":
    pathlib.Path("tested.json").write_text(str(time.time()))
if os.path.exists(f".do-{calls()}"):
    exec(pathlib.Path(f".do-{calls()}").read_text())
report(json.load(open("config.json"))["level"] + 0.001 * int(seed))
"""


@pytest.fixture
def folder(write):
    """It has been used before, so the script's outputs are there."""
    write(READS_AND_WRITES, space={"lr": [0.1, 0.2, 0.3, 0.4]})
    Path("conf").mkdir()
    for name in ("results.json", "tested.json", "history-0.2.txt", "conf/extra.txt", "notes.md"):
        Path(name).write_text("old")
    Path("config.json").write_text('{"level": 0.4}')
    return Path.cwd()


@pytest.mark.parametrize("name", ["config.json", "conf/extra.txt"])
def test_a_change_is_refused_by_name_until_it_is_undone_or_said_to_be_harmless(folder, name):
    swept(trials=2)
    before = Path(name).read_text()
    Path(name).write_text('{"level": 0.8}')
    for going_on in (swept, lambda: sweep.confirm("out", quiet=True)):
        with pytest.raises(InputError, match=f"^{name} has changed.*--same-code"):
            going_on()
    Path(name).write_text(before)
    swept(trials=3)
    Path(name).write_text('{"level": 0.8}')
    assert [trial.outdated for trial in swept(same_code=True).trials] == [False] * 4


def test_outputs_later_files_documents_and_the_spec_are_no_code(folder):
    swept(trials=2)
    sweep.confirm("out", top=1, seeds=2, quiet=True)
    for name in ("plot.py", "notes.md", "results.json", "history-0.2.txt", "tested.json"):
        Path(name).write_text("new")
    Path("mine.yaml").write_text(Path("mine.yaml").read_text() + "\n# a comment\n")
    assert [trial.outdated for trial in swept().trials] == [False] * 4


def test_trials_count_again_when_an_edit_is_undone(folder):
    swept(trials=1)
    Path("main.py").write_text((before := Path("main.py").read_text()) + "\n")
    assert [trial.outdated for trial in swept(trials=2).trials] == [True, False]
    Path("main.py").write_text(before)
    assert [trial.outdated for trial in swept(trials=3).trials] == [False, True, False]


def edit_in_call(number, name):
    Path(f".do-{number}").write_text(f"""pathlib.Path("{name}").write_text('{{"level": 0.8}}')""")


@pytest.mark.parametrize("name", ["config.json", "conf/extra.txt"])
@pytest.mark.parametrize("run", [1, 2])
def test_an_edit_during_a_launch_stops_it_and_is_refused_at_the_next(folder, run, name):
    edit_in_call(run, name)
    with pytest.raises(SweepError, match=f"^{name} changed while"):
        swept()
    assert [trial.state for trial in sweep.status("out").trials] == ["complete", "waiting"]
    with pytest.raises(InputError, match=f"^{name} has changed"):
        swept()


def test_an_edit_in_a_launchs_only_run_is_found_out_by_the_next_launch(folder):
    edit_in_call(1, "config.json")
    swept(trials=1)
    with pytest.raises(SweepError, match=r"^config\.json changed while"):
        swept()
    assert [trial.state for trial in sweep.status("out").trials] == ["complete", "waiting"]
    assert [trial.outdated for trial in swept(same_code=True).trials] == [False] * 4


def test_an_edit_in_the_first_test_run_is_found_out_by_the_next(folder):
    swept(trials=1)
    edit_in_call(2, "config.json")
    with pytest.raises(SweepError, match=r"^config\.json changed while"):
        sweep.confirm("out", top=1, seeds=2, quiet=True)


@pytest.mark.parametrize("trials_before", [pytest.param(0, marks=pytest.mark.soak), 1])
def test_a_second_sweep_may_write_over_the_files_that_each_run_of_the_first_has_left(write, trials_before):
    body = """
home = pathlib.Path("runs", f"{others[0]}_lr{lr}", f"seed{seed}")
home.mkdir(parents=True, exist_ok=True)
for name in ("config.yaml", f"{split}.json"):
    (home / name).write_text(str(time.time()))
report(0.5 + 0.001 * int(seed))
"""
    write(body, "{optimizer}", space={"optimizer": ["sgd", "adam"], "lr": [0.1, 1e-5]})
    for out in ("first", "out"):
        if trials_before:
            sweep.sweep("mine.yaml", out=out, trials=trials_before, quiet=True)
        assert [trial.outdated for trial in sweep.sweep("mine.yaml", out=out, quiet=True).trials] == [
            False
        ] * 4
        assert sweep.confirm(out, top=1, seeds=2, quiet=True).trials[0].test.average_accuracy.mean > 0.5
    shutil.rmtree("runs")
    assert [trial.outdated for trial in swept().trials] == [False] * 4


def test_a_file_that_the_command_names_and_the_script_makes_is_no_code(write):
    write(
        "open(others[0], 'a').write('epoch 1')\nreport(0.5 + 0.001 * int(seed))",
        "log.txt",
        space={"lr": [0.1, 0.2]},
    )
    swept(trials=1)
    assert sweep.confirm("out", top=1, seeds=2, quiet=True).trials[0].test.average_accuracy.mean > 0.5
    assert [trial.outdated for trial in swept().trials] == [False, False]


def test_a_file_that_is_added_since_no_run_could_do_without_it_counts(folder):
    Path("config.json").unlink()
    with pytest.raises(SweepError):
        swept(trials=1)
    Path("config.json").write_text('{"level": 0.4}')
    assert swept(trials=1).best == 0
    Path("config.json").write_text('{"level": 0.8}')
    with pytest.raises(InputError, match=r"^config\.json has changed"):
        swept()


def test_a_module_that_it_puts_on_the_path_is_its_code(write, tmp_path, monkeypatch):
    (tmp_path / "experiments").mkdir()
    (tmp_path / "common.py").write_text("LEVEL = 0.4")
    monkeypatch.chdir("experiments")
    write("sys.path.append('..')\nimport common\nreport(common.LEVEL)", space={"lr": [0.1, 0.2]})
    swept(trials=1)
    (tmp_path / "common.py").write_text("LEVEL = 0.85")
    assert [trial.outdated for trial in swept(trials=2).trials] == [True, False]


def test_hydras_settings_are_not_taken_for_a_spec(folder):
    settings = "method: er\ncommand: train\nout: runs/${seed}/${split}\nlevel: "
    Path("conf/config.yaml").write_text(settings + "0.4")
    swept(trials=1)
    Path("conf/config.yaml").write_text(settings + "0.8")
    with pytest.raises(InputError, match=r"^conf/config\.yaml has changed"):
        swept()


@pytest.mark.parametrize("killed_in", [1, 2])
def test_after_a_sigkill_what_it_wrote_is_no_edit_and_what_the_user_wrote_is(folder, killed_in):
    Path(f".do-{killed_in}").write_text("pathlib.Path('.reached').touch(); time.sleep(60)")
    driver = start("sweep", "mine.yaml", "--out", "out", log=folder / ".log", cwd=folder, within=in_process)
    wait_until(Path(".reached").exists)
    os.kill(driver.pid, signal.SIGKILL)
    assert driver.wait() == -9
    for name in ("config.json", "conf/extra.txt") if killed_in > 1 else ():
        before = Path(name).read_text()
        Path(name).write_text('{"level": 0.8}')
        with pytest.raises(InputError, match=f"^{name} has changed"):
            swept()
        Path(name).write_text(before)
    assert [(trial.state, trial.outdated) for trial in swept().trials] == [("complete", False)] * 4
    assert calls() == 5


def test_a_flood_of_files_does_not_hide_the_one_that_it_reads(folder):
    for number in range(1500):
        Path(f"{number}.txt").write_text("data")
    swept(trials=1)
    Path("config.json").write_text('{"level": 0.8}')
    with pytest.raises(InputError, match=r"^config\.json has changed"):
        swept()


def test_in_a_comparison_another_scripts_file_is_not_its_code(folder):
    Path("other.py").write_text(Path("main.py").read_text().replace("config.json", "other.json"))
    Path("other.json").write_text('{"level": 0.5}')
    command = yaml.safe_load(Path("mine.yaml").read_text())["method"]["command"]
    rows = {n: {"method": {"command": command.replace("main.py", f"{n}.py")}} for n in ("main", "other")}
    table = {
        "methods": rows,
        "params": {"lr": 0.1},
        "seeds": 2,
        "objective": {"maximize": "average_accuracy"},
    }

    def compared():
        cells = sweep.compare(table, out="table", trials=1, quiet=True).cells
        return [round(cell.test.average_accuracy.mean, 1) for cell in cells], calls()

    assert compared() == ([0.4, 0.5], 10)
    Path("other.json").write_text('{"level": 0.7}')
    with pytest.raises(InputError, match=r"^other\.json has changed.*cells/other"):
        compared()
    Path("other.py").write_text(Path("other.py").read_text() + "\n")
    assert compared() == ([0.4, 0.7], 15)


def install(site, version):
    """As pip would, a library whose module has another name."""
    for old in site.glob("*.dist-info"):
        old.rename(site / f"fast_nets-{version}.dist-info")
    (info := site / f"fast_nets-{version}.dist-info").mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: fast-nets\nVersion: {version}\n")
    (info / "RECORD").write_text("fnets/__init__.py,,\n")


def test_the_versions_of_the_libraries_in_its_own_environment_count(write, tmp_path_factory):
    write("if False: import fnets\nreport(0.5)", space={"lr": [0.1, 0.2]})
    spec, site = yaml.safe_load(Path("mine.yaml").read_text()), tmp_path_factory.mktemp("site")
    spec["method"]["command"] = f"env PYTHONPATH={os.fspath(site)} {spec['method']['command']}"
    Path("mine.yaml").write_text(yaml.safe_dump(spec))
    install(site, "1.0")
    swept(trials=1)
    install(site, "2.0")
    with pytest.raises(InputError, match=r"^fast-nets \(1\.0 before, 2\.0 now\) has changed.*--same-code"):
        swept()
    swept(same_code=True)
    assert [trial.outdated for trial in swept().trials] == [False, False]


@pytest.mark.parametrize(
    ("command", "wrapper"),
    [
        ("bash run.sh", "source env/bin/activate\ncd src\npython train.py"),
        ("bash run.sh", '"$ROOT"/env/bin/python "$(dirname "$0")/src/train.py"'),
        ("bash run.sh", "$ROOT/env/bin/python $ROOT/src/train.py"),
        ("bash -c 'env/bin/python src/train.py'", ""),
        ("./uv run --frozen src/train.py", ""),
    ],
)
def test_its_libraries_are_found_however_it_is_started(tmp_path, command, wrapper):
    venv.create(tmp_path / "env", symlinks=True)
    install(next(tmp_path.glob("env/lib/*/site-packages")), "1.0")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/train.py").write_text("import fnets")
    (tmp_path / "run.sh").write_text(wrapper)
    (tmp_path / "uv").write_text('#!/bin/sh\nshift 2\nPATH=env/bin:$PATH exec "$@"')
    (tmp_path / "uv").chmod(0o755)
    script = Script(command=command + " {seed} {split}", folder=str(tmp_path))
    assert script_code(script, []).libraries == {"fast-nets": "1.0"}
