import pytest


@pytest.fixture(autouse=True)
def _quick_launches(tmp_path_factory, monkeypatch):
    """A launch lists the working directory, and checks the user's method, which tests/sweeps/own covers."""
    monkeypatch.chdir(tmp_path_factory.mktemp("empty"))
    monkeypatch.setattr("sweep.commands.checking._checked_in_a_copy", lambda *_: ([], []))
