import shutil

import pytest

from sweep.store.directory import SweepDirectory
from tests.sweeps.tracking.fabricated import empty_sweep, mixed_sweep, synced


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """The mixed sweep, mirrored with its artifacts. Tests only read it."""
    return synced(mixed_sweep(tmp_path_factory.mktemp("original") / "toy"))


@pytest.fixture
def mirrored(original, tmp_path):
    return SweepDirectory(shutil.copytree(original.path, tmp_path / "toy"))


@pytest.fixture
def unmirrored(original, tmp_path):
    ignore = shutil.ignore_patterns("mlflow.db", "mlartifacts")
    return SweepDirectory(shutil.copytree(original.path, tmp_path / "toy", ignore=ignore))


@pytest.fixture
def empty(tmp_path):
    return empty_sweep(tmp_path / "empty")
