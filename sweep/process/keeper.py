"""A keeper is the parent of a run's process. However the run ends, the keeper ends all that it has started.

On Linux, orphans become the keeper's children, so even a daemon in a session of its own is found. Elsewhere
it reaches the run's process group. The keeper then ends as the run did, so its parent sees no difference.

As a program, it keeps another: python keeper.py LIFELINE PROGRAM ARGUMENT... It starts for each run of a
script, and so imports only from the standard library.
"""

import ctypes
import os
import resource
import signal
import sys
import threading
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_HEARD = {signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2}


def fork_under_a_keeper(lifeline: int, *, to_exec: bool = False) -> None:
    """Returns in a new process, in a session of its own. The calling process becomes its keeper.

    The run is killed once the descriptor `lifeline` can be read: it was written to, or its other end is gone.
    SIGUSR2 is passed on to the run. `to_exec` says that another program is about to take its place.
    """
    _adopt_orphans()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, a child cannot be waited for
    signal.pthread_sigmask(signal.SIG_BLOCK, _HEARD)
    keepers_line, keepers_end = os.pipe()
    if run := os.fork():
        try:
            _end_as(_keep(run, lifeline))
        finally:
            os._exit(1)
    os.close(keepers_end)
    # Ray kills a worker's children when that ends, so the keeper may not get to do its work.
    begin_a_session(None if to_exec else keepers_line)


def begin_a_session(lifeline: int | None) -> None:
    """For a new process. Once `lifeline` can be read, it ends itself and all that it has started."""
    os.setsid()
    # A worker is spared SIGTERM, but a user's code ends its own children by it, as a DataLoader does.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _HEARD)
    if lifeline is not None:
        _adopt_orphans()
        threading.Thread(target=_end_once_readable, args=[lifeline], daemon=True).start()


def _end_once_readable(line: int) -> None:
    with suppress(OSError):  # a user's code may close all descriptors
        os.read(line, 1)
        _end_descendants()
        os.killpg(0, signal.SIGKILL)


def _adopt_orphans() -> None:
    """From now on, a descendant whose parent dies becomes a child of this process."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _end_descendants() -> None:
    """For a process that adopts orphans: each generation that is killed hands it the next."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            if not [child for child in _children() if _killed(child)]:
                return
            os.wait()


def _keep(run: int, lifeline: int) -> int:
    """Waits for the run, and gives its return code."""
    told_to_stop: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: told_to_stop.append(number))
    for number in (signal.SIGHUP, signal.SIGINT):  # the driver hears those too, and decides
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGUSR2, lambda number, _: _killed(run, number))

    def watch() -> None:
        with suppress(OSError):
            os.read(lifeline, 1)
        _killed(run)

    threading.Thread(target=watch, daemon=True).start()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _HEARD)
    while (ended := os.wait())[0] != run:
        pass
    _killed(-run)
    _end_descendants()
    # A scheduler signals all of a job's processes. A script may catch that, and exit as if it had finished.
    return -signal.SIGTERM if told_to_stop else os.waitstatus_to_exitcode(ended[1])


def _end_as(return_code: int) -> None:
    if return_code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-return_code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-return_code})
        signal.raise_signal(-return_code)
    os._exit(return_code)


def _killed(pid: int, number: int = signal.SIGKILL) -> bool:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _children() -> list[int]:
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc") if sys.platform == "linux" else ()):  # noqa: PTH208
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:  # noqa: PTH123
            if file.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                found.append(int(name))
    return found


def _keep_a_program(lifeline: str, *arguments: str) -> None:
    fork_under_a_keeper(int(lifeline), to_exec=True)
    os.close(int(lifeline))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(arguments[0], arguments)
    except OSError as error:
        print(f"{arguments[0]} could not be started: {error.strerror}")
        sys.exit(126)  # as a shell does


if __name__ == "__main__":
    _keep_a_program(*sys.argv[1:])
