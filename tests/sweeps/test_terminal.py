import os
import pty
import re
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, suppress

import sweep
from sweep.display import live
from tests.commands import wait_until
from tests.sweeps.in_process import in_process
from tests.sweeps.toy import toy_spec


def read_all(terminal):
    screen = b""
    with suppress(OSError):  # how Linux reports that the other side has closed
        while chunk := os.read(terminal, 4096):
            screen += chunk
    os.close(terminal)
    return screen.decode()


def test_a_terminal_gets_one_live_view(tmp_path, monkeypatch):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 100))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    spec = toy_spec(
        tmp_path, name="[red]toy", params={"seconds_a_task": 0.2}, search={"trials": 3, "pruner": "none"}
    )
    with ThreadPoolExecutor() as pool:
        screen = pool.submit(read_all, ours)
        with os.fdopen(theirs, "w") as terminal, redirect_stderr(terminal), in_process():
            sweep.sweep(spec, out=tmp_path / "out")
    text = re.sub(r"\x1b\[[\d;?]*\w", "", screen.result())
    assert re.search(r"\d of 3 trials, about \d+ s left", text)
    assert re.search(r"running: \d/5 tasks", text)
    assert "[1 of 3" not in text
    assert "Sweep [red]toy" in text


def test_a_log_gets_a_line_when_nothing_else_has_been_said_for_a_while(monkeypatch, capsys):
    monkeypatch.setattr(live, "_LONGEST_SILENCE_SECONDS", 0.01)
    with live.LiveView() as view:
        view.update("1 of 4 trials", 0.25)
        wait_until(lambda: "[1 of 4 trials] 25.0% after 0:" in capsys.readouterr().err)
        view.step("Bringing MLflow up to date")
        view.detail("7 of 9 runs")
        wait_until(lambda: "[Bringing MLflow up to date] 7 of 9 runs after 0:" in capsys.readouterr().err)
