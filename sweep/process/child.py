"""Calls functions in a child process, so that the driver never imports a user's code.

Children are forks of one server that has imported torch, so each starts in milliseconds. multiprocessing's
own fork server is of no use here, since its children run the user's script again.
"""

import atexit
import faulthandler
import importlib
import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar, cast

import cloudpickle

from instaparam_core.errors import InputError
from instaparam_core.ownership import is_ours
from instaparam_core.project import Project
from sweep.process.environment import environment
from sweep.process.fork import preload, start_fork, worth_preloading
from sweep.process.idleness import Idleness

Result = TypeVar("Result")


class ChildDiedError(InputError):
    """The user's code has crashed its process, or has called `os._exit`."""


class ChildHungError(TimeoutError):
    """For a long time, the user's code has not computed."""


class _Server:
    def __init__(self) -> None:
        self.preloaded = {"instaparam_core.training.trainer"}
        self._socket, theirs = socket.socketpair()
        path = [entry or str(Path(__file__).parents[2]) for entry in sys.path]
        program = f"import sys; sys.path[:] = {path!r}; import {__name__} as child; child._fork_on_request()"
        # Without this switch, an import that asks whether there is a GPU keeps later forks from using it.
        with theirs, environment({"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}):
            self.process = subprocess.Popen(
                [sys.executable, "-c", program],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                process_group=0,
                cwd="/",  # the present folder may be deleted, and torch asks for it on import
            )
        atexit.register(self._end)

    def _end(self) -> None:
        """It would end by itself, with its children, but only once the driver's command has returned."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def fork(self, output: int) -> tuple[Connection, int]:
        """The line to a new child whose output goes to that file descriptor, and the child's process id."""
        line, theirs = Pipe()
        with theirs:
            socket.send_fds(self._socket, [b"."], [theirs.fileno(), output])
        line.send(sorted(self.preloaded))
        importlib.import_module("torch")  # the driver needs it next, and would only wait for the server
        return line, line.recv()


_servers: list[_Server] = []
_lock = threading.RLock()


class Child:
    """A process that has the driver's environment, path and working directory, and none of its modules."""

    def __init__(self, *, quiet: bool = False) -> None:
        """Unless it is quiet, all that it prints goes to stderr."""
        with _lock, Path(os.devnull).open("w") as nowhere:
            if not _servers or _servers[0].process.poll() is not None:
                _servers[:] = [_Server()]
            self._line, self._pid = _servers[0].fork(nowhere.fileno() if quiet else 2)
        self.call(partial(_take_over, dict(os.environ), sys.path, Path.cwd()))

    def call(
        self, function: Callable[[], Result], timeout: float | None = None, idle_seconds: float | None = None
    ) -> Result:
        """Returns or raises what the function does there.

        Raises TimeoutError after `timeout` seconds, and ChildHungError after `idle_seconds` without work.
        """
        deadline, idleness = time.monotonic() + (timeout or math.inf), Idleness(self._pid, idle_seconds)
        try:
            self._line.send_bytes(cloudpickle.dumps(function))
            while not self._line.poll(max(0, min(idleness.pause, deadline - time.monotonic()))):
                if time.monotonic() > deadline:
                    raise TimeoutError
                if idleness.has_hung():
                    raise ChildHungError
            result, error, imported = pickle.loads(self._line.recv_bytes())
        except (EOFError, ConnectionError):
            self.close()
            raise ChildDiedError("The process that ran your code has crashed or run out of memory.") from None
        except BaseException:  # it is still at work, and its answer would be taken for that of the next call
            self.kill()
            self.close()
            raise
        _servers[0].preloaded.update(imported)
        if error:
            raise error
        return cast(Result, result)

    @property
    def closed(self) -> bool:
        return self._line.closed

    def kill(self) -> None:
        """Ends it at once. A call that another thread is waiting for raises ChildDiedError."""
        pid, self._pid = self._pid, 0  # another process may get its id
        if pid and not self.closed:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def close(self) -> None:
        """The child ends when its line does, and with it the processes that it has started."""
        self._line.close()


_children: dict[Path, Child] = {}
"""By a project's folder, the child that has imported its code."""
_here: list[ExitStack] = []
"""Not empty while a user's code may be imported into this process. It holds the projects that were."""


def in_child(project: Project, function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Calls a function that needs the project's code. One child serves all calls until `end_children`."""
    if project.folder is None or project.is_entered or _here:
        if project.folder and not project.is_entered:
            _here[-1].enter_context(Project(project.folder).entered())
        with project.entered():
            return function(*arguments, **options)
    with _lock:
        if project.folder not in _children or _children[project.folder].closed:
            _children[project.folder] = Child()
        call: Callable[[], Result] = partial(in_child, project, function, *arguments, **options)
        return _children[project.folder].call(call)


def end_children() -> None:
    """The next call reads the user's files again."""
    with _lock:
        while _children:
            _children.popitem()[1].close()


@contextmanager
def in_this_process() -> Iterator[None]:
    """Meanwhile `in_child` calls its function right here, and imports each project once."""
    with ExitStack() as projects:
        _here.append(projects)
        projects.callback(_here.pop)
        yield


def _fork_on_request() -> None:
    """The server. It never computes with torch, whose threads and CUDA context would not survive a fork."""
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # children that end need not be waited for
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # it may print, though it is in the background
    lifeline = os.pipe()
    try:
        while descriptors := socket.recv_fds(requests, 1, 2)[1]:
            with Connection(descriptors[0]) as line, suppress(EOFError):
                preload(line.recv())
                start_fork(partial(_answer_calls, line), output=descriptors[1], lifeline=lifeline)
            os.close(descriptors[1])
    except Exception:
        traceback.print_exc()
    os.killpg(0, signal.SIGKILL)  # the driver is gone, so the server and its children go too


def _answer_calls(line: Connection) -> None:
    faulthandler.enable()
    with suppress(EOFError, ConnectionError), in_this_process():
        line.send(os.getpid())
        while True:
            call, result, error = line.recv_bytes(), None, None
            try:
                result = pickle.loads(call)()
            except (Exception, SystemExit) as raised:
                error = _for_the_driver(raised)
            sys.stderr.flush()
            line.send_bytes(cloudpickle.dumps((result, error, worth_preloading())))


def _for_the_driver(error: BaseException) -> BaseException:
    """Unpickling an error of a user's own class would import their module."""
    if is_ours(type(error).__module__):
        return error
    stand_in: BaseException = type(type(error).__name__, (Exception,), {})(str(error))
    stand_in.add_note(traceback.format_exc())
    return stand_in


def _take_over(variables: dict[str, str], path: list[str], working_directory: Path) -> None:
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:] = path
    os.chdir(working_directory)
