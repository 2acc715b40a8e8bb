import pytest

from sweep.commands import checking
from sweep.process import child
from tests.sweeps.in_process import WorkerRunner, with_runner, without_mlflow, without_ray


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The folder that the user works in. Sweeps run on one real worker, without Ray and MLflow."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    with with_runner(WorkerRunner), without_mlflow():
        yield tmp_path / "project"


class _ThisProcess:
    """Stands in for a Child."""

    closed = False

    def call(self, function):
        with child.in_this_process():
            return function()

    def close(self):
        pass


@pytest.fixture
def unforked(project, monkeypatch):
    """For tests that are not about processes or copies: the method is checked and run in this process."""
    monkeypatch.setattr(child, "Child", _ThisProcess)
    monkeypatch.setattr(child, "_children", {})
    monkeypatch.setattr(checking, "_checked_in_a_copy", lambda check, run, *_: (check(run), []))
    with without_ray():
        yield


@pytest.fixture
def unchecked(unforked, monkeypatch):
    """As `unforked`, for a sound method that need not be checked at each launch."""
    monkeypatch.setattr(checking, "_checked_in_a_copy", lambda *_: ([], []))
