import shutil
from contextlib import chdir

import pytest

from tests.sweeps.compare.comparisons import compare_in_process, toy_comparison


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path_factory, monkeypatch):
    """Each launch of a user's method lists the files below the working directory, which takes time."""
    monkeypatch.chdir(tmp_path_factory.mktemp("empty"))


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """The folder of the toy comparison's spec, which has run into `out`. Tests only read it."""
    folder = tmp_path_factory.mktemp("compared")
    with chdir(folder):
        compare_in_process(toy_comparison(folder), folder / "out")
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")
