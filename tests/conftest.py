import shutil

import pytest
import torch

from tests.commands import instaparam

torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _private_settings(tmp_path_factory):
    """The user's own cache, MLflow server and Ray cluster stay out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        patch.setenv("RAY_worker_niceness", "0")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_MODEL_CATALOG_URI", "")
        yield


@pytest.fixture(scope="session")
def digits_sweep(tmp_path_factory):
    """A real sweep of InstAParam on Ray: its directory, and the command that ran it. Tests only read it."""
    directory = tmp_path_factory.mktemp("real") / "digits"
    settings = ["params.width=8", "params.graph_lr=1e-4", "protocol.evaluate_every=10"]
    flags = [part for setting in settings for part in ("--set", setting)]
    return directory, instaparam("sweep", "digits", "--out", directory, "--trials", 8, *flags)


@pytest.fixture
def sweep_copy(digits_sweep, tmp_path):
    """A copy of that sweep, for a test to change."""
    return shutil.copytree(digits_sweep[0], tmp_path / "digits")
