"""`instaparam ui`: the MLflow UI on some sweeps, on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import IO, NoReturn

from instaparam_core.errors import InputError
from sweep.display.live import console
from sweep.messages import SweepError, counted, redact
from sweep.results import Results
from sweep.store.comparison import ComparisonDirectory
from sweep.store.folder import Folder
from sweep.tracking import database
from sweep.tracking.following import Follower
from sweep.tracking.store import Store
from sweep.tracking.table_rows import compared_records
from sweep.tracking.views import route_to, trials_view

_HOST, _USUAL_PORT = "127.0.0.1", 5000
_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2.0, 30.0
_OPENING_SECONDS = 3.0  # about as long as the server takes to start
_WORKING_SECONDS = 30.0  # after that, newer results go before the pictures that are left


class _Server:
    """A process of its own, since MLflow's server keeps its store in globals."""

    def __init__(self, folder: Path, listener: socket.socket, log: IO[bytes]) -> None:
        self._log = log
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sweep.tracking.app", folder, str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=[listener.fileno()],
            # The user's settings are for their own server, and could open this one to other origins.
            env={name: value for name, value in os.environ.items() if "MLFLOW_" not in name},
            start_new_session=True,  # Ctrl-C is for this process, which then ends the server
        )

    def wait_until_ready(self) -> None:
        assert self._process.stdout is not None
        if b"ready\n" not in self._process.stdout:
            self._process.wait()
        self.require_running()

    def require_running(self) -> None:
        if (code := self._process.poll()) is not None:
            self._log.seek(0)
            log_tail = redact(self._log.read().decode(errors="replace"))[-2000:]
            raise SweepError(f"The MLflow server ended with code {code}.\n{log_tail}".rstrip())

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def serve(sweeps: Sequence[Results], port: int | None, home: Folder | None) -> None:
    """Prints the address, and serves until it is interrupted. `home` holds the store of just these sweeps."""
    sweeps = _without_copies(sweeps)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(port))
        if home is not None and _is_writable(home) and not database.is_anothers(home.mlflow_file):
            folder = home.path
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="instaparam-ui-")))
            _say("This view is temporary: notes that you make in it are not kept.")
        _say(f"Loading {counted(sum(len(results.trials) for results in sweeps), 'trial')}")
        log = stack.enter_context(tempfile.TemporaryFile("a+b"))
        server = stack.enter_context(closing(_Server(folder, listener, log)))

        follower = Follower(Store.in_folder(folder), sweeps)
        while True:
            unfinished = follower.refresh(_OPENING_SECONDS, draw=False)
            if experiment_ids := follower.experiment_ids():
                break
            time.sleep(_PAUSE_SECONDS)
        server.wait_until_ready()

        for results in follower.sweeps:
            if not results.standings.eligible:
                _say(f"No trial of {results.directory.as_given} can win, so all trials are shown.")
        origin = f"http://{_HOST}:{listener.getsockname()[1]}"
        trials = origin + route_to(trials_view(follower.sweeps), experiment_ids)
        is_tested = isinstance(home, ComparisonDirectory) and any(map(compared_records, follower.sweeps))
        print(origin + route_to("test", experiment_ids) if is_tested else trials, flush=True)
        _say("Open that in a browser. Ctrl-C stops the server.")
        if is_tested:
            _say(f"It shows the test table. The searches' trials, on validation data, are at {trials}")
        if unfinished:
            _say("The leading runs are there. The other runs and the pictures are being added.")
        _follow(follower, server)


def _follow(follower: Follower, server: _Server) -> NoReturn:
    warned = False
    while True:
        began, unfinished = time.monotonic(), False
        try:
            unfinished = follower.refresh(_WORKING_SECONDS)
        except SweepError as error:  # what is there can still be looked at
            if not warned:
                _say(f"Warning: the UI is no longer kept fresh. {error}")
            warned = True
        # A large sweep that is running is looked at less often, which leaves the processor to its trials.
        rest = 0 if unfinished else min(4 * (time.monotonic() - began), _LONGEST_PAUSE_SECONDS)
        time.sleep(max(_PAUSE_SECONDS, rest))
        server.require_running()


def _without_copies(sweeps: Sequence[Results]) -> list[Results]:
    """Until it is resumed, a copy has its original's id, so in one store both would claim the same runs."""
    by_id: dict[str, Results] = {}
    for results in sweeps:
        if (first := by_id.setdefault(results.manifest.shared_id, results)) is not results:
            _say(f"{results.directory.as_given} is left out: it is a copy of {first.directory.as_given}.")
    return list(by_id.values())


def _is_writable(directory: Folder) -> bool:
    paths = (directory.path, directory.mlflow_file, directory.artifacts)
    return all(os.access(path, os.W_OK) for path in paths if path.exists())


def _listen(port: int | None) -> socket.socket:
    """The socket is handed to the server, so nothing can take its port in between."""
    if port is None:
        with suppress(OSError):
            return socket.create_server((_HOST, _USUAL_PORT))
        return socket.create_server((_HOST, 0))
    try:
        return socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "Not a port"
        raise InputError(f"--port {port}: {cause}. Give another, or leave it out.") from error


def _say(text: str) -> None:
    console(stderr=True).print(text, soft_wrap=True)
