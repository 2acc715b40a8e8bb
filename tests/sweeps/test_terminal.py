import io
import os
import pty
import re
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, suppress
from types import SimpleNamespace

import pytest
from rich.console import Console

import sweep
from sweep.display import live
from sweep.display.tables import printable
from sweep.results.table import TextTable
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


def test_an_estimate_that_has_run_out_is_not_shown(monkeypatch, capsys):
    now = [100.0]
    monkeypatch.setattr(live, "time", SimpleNamespace(monotonic=lambda: now[0]))
    view = live.LiveView()
    for done in (0, 1, 2):
        now[0] += 10
        view.update(f"{done} of 4 trials", done / 4)
    for seconds in (5, 60):
        now[0] += seconds
        view.event("waiting")
    lines = capsys.readouterr().err.splitlines()
    assert lines == ["[2 of 4 trials, about 15 s left] waiting", "[2 of 4 trials] waiting"]


@pytest.mark.parametrize("width", range(44, 130, 3))
def test_no_key_or_figure_breaks_in_a_narrow_terminal(width):
    headings = ["trial", "state", "average accuracy (%)", "replay_batch_size", "optimizer.weight_decay", "lr"]
    rows = [
        [str(n), "stopped after its short run", "46.89 [0.00, 96.60]", "40", "0.000116", "1"] for n in (7, 8)
    ]
    console = Console(width=width, file=io.StringIO())
    console.print(printable(TextTable("", headings, rows, words=2)))
    printed = console.file.getvalue()
    assert {word for text in (*headings, *rows[0]) for word in text.split()} <= set(printed.split())
    assert printed.count("46.89 [0.00, 96.60]") == 2
    assert len(re.findall(r"^7 ", printed, re.M)) == printed.count("trial")
    assert printed.count("trial") == 1 or width < 83
