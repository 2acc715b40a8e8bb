"""`sync`, as processes of its own run it, through tests/forks.py."""

import os
import signal

import sqlalchemy

import sweep
from sweep.tracking import artifacts


def sync(directory, uri):
    artifacts.report = lambda results, folder: None
    sweep.sync(directory, tracking_uri=uri)


def sync_with_the_others(directory, uri, barrier):
    barrier.wait()
    sync(directory, uri)


def sync_and_be_killed_among_the_migrations(directory, uri):
    @sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
    def die(connection, cursor, statement, *_):
        if "CREATE TABLE trace_info" in statement:
            os.kill(os.getpid(), signal.SIGKILL)

    sync(directory, uri)


def sync_as_root_and_then_as_nobody(first, second, file):
    sync(first, f"sqlite:///{file}")
    file.chmod(0o666)
    os.setuid(65534)
    os.environ["LOGNAME"] = "second"
    sync(second, f"sqlite:///{file}")
