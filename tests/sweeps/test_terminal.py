import os
import pty
import re
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, suppress

import sweep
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
    spec = toy_spec(tmp_path, name="[red]toy", params={"seconds_a_task": 0.2}, search={"trials": 3})
    with ThreadPoolExecutor() as pool:
        screen = pool.submit(read_all, ours)
        with os.fdopen(theirs, "w") as terminal, redirect_stderr(terminal), in_process():
            sweep.sweep(spec, out=tmp_path / "out")
    text = re.sub(r"\x1b\[[\d;?]*\w", "", screen.result())
    assert re.search(r"\d of 3 trials, about \d+ s left", text)
    assert re.search(r"running \d/5", text)
    assert "[1 of 3" not in text
    assert "Sweep [red]toy" in text
