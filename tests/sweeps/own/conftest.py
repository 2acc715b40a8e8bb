import pytest

from tests.sweeps.in_process import WorkerRunner, with_runner, without_mlflow


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The folder that the user works in. Sweeps run on one real worker, without Ray and MLflow."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    with with_runner(WorkerRunner), without_mlflow():
        yield tmp_path / "project"
