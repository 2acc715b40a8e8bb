"""What a sweep does on this machine's Ray, seen from outside."""

import fcntl
import os
import pty
import re
import shutil
import struct
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import pytest

import sweep
from sweep.runner import tuner
from tests.commands import COMMAND, instaparam
from tests.sweeps.toy import logged, toy_spec

two_cores = pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two trials at a time")


@pytest.mark.skipif(not shutil.which("strace") and not os.environ.get("CI"), reason="needs strace")
def test_a_local_sweep_opens_nothing_but_loopback(tmp_path):
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto", "-o", tmp_path / "trace"]
    # MLflow holds back its telemetry when it sees that it is being tested, which would prove nothing.
    env = {k: v for k, v in os.environ.items() if k != "CI" and not k.startswith(("MLFLOW_", "PYTEST_"))}
    env |= {"HOME": str(tmp_path), "RAY_TMPDIR": "/tmp", "RAY_BACKEND_LOG_LEVEL": "info"}
    done = subprocess.run(
        [*trace, *COMMAND, "sweep", toy_spec(tmp_path), "--out", tmp_path / "out"],
        capture_output=True,
        text=True,
        env=env,
    )
    assert done.returncode == 0, done.stderr
    calls = (tmp_path / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert "127.0.0.1" in addresses or "::ffff:127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "htons(53)" not in calls
    assert not (tmp_path / ".ray").exists()


def test_a_wait_for_a_worker_is_announced_ever_more_rarely(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tuner, "_SILENCE_SECONDS", 0.01)
    status = sweep.sweep(toy_spec(tmp_path, search={"trials": 1}), out=tmp_path / "out", quiet=True)
    assert [trial.state for trial in status.trials] == ["complete"]
    warning = r"no trial has run for \d+ s\. Either a worker is slow to start, or no node has 1 CPU and 0 GPU"
    # Doubling gives 16 warnings in five minutes. Without it, there would be ten a second.
    assert 1 <= len(re.findall(warning, capsys.readouterr().err)) <= 16


@two_cores
@pytest.mark.system
def test_actors_are_reused_and_share_one_pretraining(tmp_path):
    spec = toy_spec(tmp_path, protocol={"pretrain_epochs": 1}, params={"seconds_a_task": 0.3})
    instaparam("sweep", spec, "--out", tmp_path / "out", env={"TOY_LOG": str(tmp_path / "log")})
    log = logged(tmp_path / "log")
    assert [line["task"] for line in log].count("pretraining") == 1
    assert len({line["pid"] for line in log}) <= 3
    last = sweep.status(tmp_path / "out").trials[5]
    overrides = {f"params.{name}": value for name, value in (last.params | {"seconds_a_task": 0}).items()}
    assert sweep.train(spec, overrides=overrides, quiet=True).validation == last.validation
    assert last.validation.first_scored_task == 2


@pytest.mark.system
def test_a_worker_holds_no_copy_of_the_data_set(tmp_path):
    shutil.copy(Path(__file__).with_name("mapped_method.py"), tmp_path)
    spec = toy_spec(tmp_path, method="mapped_method:Mapped", search={"trials": 3})
    instaparam("sweep", spec, "--out", tmp_path / "out")
    assert [trial.error for trial in sweep.status(tmp_path / "out").trials] == [None] * 3


@pytest.mark.system
def test_a_terminal_gets_one_live_view(tmp_path):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 100, 0, 0))
    spec = toy_spec(tmp_path, name="[red]toy", params={"seconds_a_task": 0.3}, search={"trials": 4})
    env = os.environ | {"TERM": "xterm"}
    process = subprocess.Popen([*COMMAND, "sweep", spec], stdout=theirs, stderr=theirs, cwd=tmp_path, env=env)
    os.close(theirs)
    screen = b""
    with suppress(OSError):  # how Linux reports that the other side has closed
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    assert process.wait() == 0
    text = re.sub(r"\x1b\[[\d;?]*\w", "", screen.decode())
    assert re.search(r"\d of 4 trials, about \d+ s left", text)
    assert re.search(r"running \d/5", text)
    assert "[1 of 4" not in text
    assert "Sweep [red]toy" in text
