"""A connection drops, a pipe closes, Ray does not start, or a file system has no flock."""

import os
import pty
import shlex
import signal
import subprocess
from contextlib import suppress

import pytest

import sweep
from tests.commands import COMMAND, COMMAND_WITHOUT_RAY, wait_until
from tests.sweeps.cluster.hosts import require
from tests.sweeps.toy import assert_whole, mlflow_runs


@pytest.mark.system
def test_a_terminal_that_hangs_up_stops_the_sweep_cleanly(make_sweep):
    running, (ours, theirs) = make_sweep(), pty.openpty()
    driver = subprocess.Popen(
        [
            "env",
            "--default-signal=HUP",
            "setsid",
            "--ctty",
            *COMMAND,
            "sweep",
            running.spec,
            "--out",
            running.out,
        ],
        env=os.environ | running.env | {"TERM": "xterm"},
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    )
    os.close(theirs)
    os.set_blocking(ours, False)
    wait_until(lambda: _drained(ours) and len(running.log()) == 5 + 3)
    os.close(ours)
    os.killpg(driver.pid, signal.SIGHUP)  # as the shell passes it on
    assert driver.wait() == 128 + signal.SIGHUP
    assert not running.survivors()
    assert [trial.state for trial in sweep.status(running.out).trials] == ["complete", "waiting"]
    assert {run.info.status for run in mlflow_runs(running.out)[1]} == {"FINISHED", "KILLED"}


@pytest.mark.system
def test_a_ray_that_does_not_start_is_explained(make_sweep, tmp_path):
    running = make_sweep()
    running.env |= {"RAY_OVERRIDE_RESOURCES": "{", "RAY_TMPDIR": str(tmp_path / "ray")}
    assert running.start().wait() == 1
    (kept,) = (tmp_path / "ray").iterdir()
    assert "Ray did not start: " in running.output()
    assert f"Its logs are in {kept}." in running.output()
    assert "Traceback" not in running.output()
    assert not running.survivors()


def _drained(terminal):
    with suppress(BlockingIOError):
        os.read(terminal, 2**16)
    return True


@pytest.mark.system
def test_under_nohup_and_with_nobody_reading_it_goes_on(make_sweep):
    running = make_sweep()
    driver = subprocess.Popen(
        ["nohup", *COMMAND, "sweep", running.spec, "--out", running.out],
        env=os.environ | running.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    driver.stdout.readline()
    driver.stdout.close()
    held = running.wait_at_gate()
    os.killpg(driver.pid, signal.SIGHUP)
    running.open_gate()
    assert driver.wait() == 0
    assert running.tasks_begun(held["params"]) == [0, 1, 2, 3, 4]
    assert_whole(running.out, 3)


@pytest.mark.parametrize("arguments", [["status"], ["status", "--json"], ["export", "--format", "csv"]])
def test_output_that_nobody_reads_is_dropped(real_sweep, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *arguments, real_sweep.directory], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_output_that_a_full_disk_refuses_is_an_error():
    command = f"{shlex.join(COMMAND)} presets digits >/dev/full"
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "Error: [Errno 28] No space left on device\n")


@pytest.mark.system
def test_without_flock_a_killed_drivers_lock_is_taken_over_or_named(make_sweep):
    require("strace", "unshare")
    running = make_sweep()
    without_flock = [
        "strace",
        "-fo/dev/null",
        "--seccomp-bpf",
        "-etrace=flock",
        "-einject=flock:error=ENOSYS",
    ]
    here = [*without_flock, *COMMAND_WITHOUT_RAY]
    elsewhere = ["unshare", "--uts", "sh", "-c", 'hostname elsewhere && exec "$@"', "sh", *here]

    def killed_at_the_gate(command):
        before, tracer = len(running.log()), running.start(command)
        wait_until(lambda: len(running.log()) > max(before, 7) or tracer.poll())
        assert tracer.poll() is None, running.output()
        os.kill(running.log()[-1]["pid"], signal.SIGKILL)
        tracer.wait()

    killed_at_the_gate(here)
    assert running.start(elsewhere).wait() == 2
    assert f"{running.out}/.lock is stale" in running.output()
    subprocess.run(running.output().rpartition("Clear them with: ")[2], shell=True, check=True)

    killed_at_the_gate(elsewhere)
    running.open_gate()
    assert running.start(elsewhere).wait() == 0
    assert "Warning" not in running.output()
    assert_whole(running.out, 3)
