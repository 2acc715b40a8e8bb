"""Ray's processes on this machine: their folder, their settings, and that they end with us."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from sweep.process.environment import environment
from sweep.runner import ray_internals
from sweep.runner.machine import in_a_slurm_job

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_enable_metrics_collection": "0",
    "RAY_worker_niceness": "0",  # at Ray's 15, trials all but stop on a machine that is in use
    # The object store holds little but the data, which is written once. So it may as well be a file, where
    # /dev/shm is small, and be larger than the 2 GiB that Ray allows on macOS.
    "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1",
    "RAY_ENABLE_MAC_LARGE_OBJECT_STORE": "1",
}
# It goes by the whole node's memory, and so would kill our workers for what other jobs use.
_WITHOUT_MEMORY_MONITOR = {"RAY_memory_monitor_refresh_ms": "0"}
_LONGEST_FOLDER_BYTES = 38  # Ray adds up to 65 for its sockets, whose paths may have 103 on macOS


@contextmanager
def own_daemons() -> Iterator[Path]:
    """Ray is to be started inside, with the temporary folder that this gives. No other Ray is touched."""
    others = set(psutil.Process().children())
    settings = _SETTINGS | (_WITHOUT_MEMORY_MONITOR if in_a_slurm_job() else {})
    with _temporary_folder() as folder, environment(settings), ray_internals.needed_daemons_only():
        try:
            yield folder
        finally:
            _end([child for child in psutil.Process().children() if child not in others])


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    """After a failure it is kept, since Ray's logs may explain that."""
    if base := os.environ.get("RAY_TMPDIR"):
        Path(base).mkdir(parents=True, exist_ok=True)
    folder = reached_by = Path(tempfile.mkdtemp(prefix="ray-", dir=base or None))
    failed = False
    try:
        with ExitStack() as stack:
            if len(os.fsencode(folder)) > _LONGEST_FOLDER_BYTES:
                reached_by = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "ray")
                reached_by.symlink_to(folder)
            yield reached_by
    except Exception:
        failed = True
        raise
    finally:
        if not failed:
            shutil.rmtree(folder, ignore_errors=True)


def _end(daemons: list[psutil.Process]) -> None:
    """ray.shutdown leaves workers and agents running for seconds, and all of a start that was cut short."""
    started = list(daemons)
    for daemon in daemons:
        with suppress(psutil.Error):
            started += daemon.children(recursive=True)
    try:
        ray_internals.shut_down_ray()
    finally:
        for process in started:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(started, timeout=1)
