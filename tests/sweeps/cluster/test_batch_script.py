"""What `submit --slurm` prints and refuses. test_slurm.py runs such scripts."""

import shlex
import sys

import pytest

import sweep
from sweep.cluster.slurm.script import shortfall
from sweep.spec import Resources
from tests.commands import instaparam


def script(*arguments, **options):
    return instaparam("submit", *arguments, "--slurm", "--out", "my $out", "--dry-run", **options)


def test_the_users_options_come_last_and_the_command_is_theirs(tmp_path):
    flags = [
        "--time=4:00:00",
        "-pshort",
        "--set",
        "params.gamma=0.5",
        "--job-name",
        "my job",
        "--trials",
        "7",
    ]
    lines = script("digits", *flags, cwd=tmp_path).stdout.splitlines()
    directives = [line.removeprefix("#SBATCH ") for line in lines if line.startswith("#SBATCH")]
    assert "--requeue" in directives
    assert directives[-3:] == ["--time=4:00:00", "-pshort", '--job-name "my job"']
    assert shlex.split(lines[-1]) == [
        *("exec", sys.executable, "-P", "-m", "sweep", "sweep", "digits", "--out", "my $out"),
        *("--trials", "7", "--set", "params.gamma=0.5", "--address", "slurm"),
    ]
    assert not list(tmp_path.iterdir())


def test_a_spec_with_methods_is_compared():
    assert " compare baselines --out 'my $out' --seeds 3 " in script("baselines", "--seeds", "3").stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["digits", "--array=1-3"], "--array cannot go with --slurm"),
        (["digits", "--arr=1-3"], "--arr cannot go with --slurm"),
        (["digits", "--wait"], "--wait cannot go with --slurm"),
        (["digits", "-a1-3"], "-a cannot go with --slurm"),
        (["digits", "--comment=a\nrm x"], "line break"),
        (["digits", "cifar10"], "give one SPEC"),
        (["--time=5", "digits"], "give SPEC first"),
        (["digits", "--seeds", "3"], "--seeds is for a comparison"),
        (["digits", "--address", "http://127.0.0.1:1"], "without --address"),
        (["digits", "--tracking-uri", "https://me:hunter2@127.0.0.1"], "MLFLOW_TRACKING_URI"),
        (["digits", "--set", "params.gama=1"], "Did you mean gamma?"),
    ],
)
def test_what_is_refused(arguments, said):
    refusal = script(*arguments, expect=2).stderr
    assert said in refusal
    assert "hunter2" not in refusal


def test_h_is_for_help():
    assert "SBATCH OPTION" in instaparam("submit", "-h").stdout


def test_a_job_that_asks_for_less_than_a_trial_needs_is_warned_of(monkeypatch):
    assert "--gres" in shortfall(Resources(gpus=1), ["--time=5"])
    assert "4 cores" in shortfall(Resources(cpus=4, gpus=1), ["-G1"])
    monkeypatch.setenv("SBATCH_GRES", "gpu:1")
    assert shortfall(Resources(cpus=4, gpus=1), ["-c4"]) is None


def test_a_login_node_is_not_trained_on(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    with pytest.raises(sweep.InputError, match="not one of the job's nodes"):
        sweep.sweep("digits", address="slurm", out=tmp_path / "out")


def test_without_slurm(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(sweep.InputError, match="sbatch is not on the PATH"):
        sweep.submit("digits", slurm=True, out=tmp_path / "out")
    with pytest.raises(sweep.InputError, match="this is not a Slurm job"):
        sweep.sweep("digits", address="slurm", out=tmp_path / "out")
    with pytest.raises(sweep.InputError, match=r"either --address, .* or --slurm"):
        sweep.submit("digits", out=tmp_path / "out")
    with pytest.raises(sweep.InputError, match="--time=5: there is no such option without --slurm"):
        sweep.submit("digits", address="http://127.0.0.1:1", out="/out", sbatch=["--time=5"])
    assert not list(tmp_path.iterdir())
