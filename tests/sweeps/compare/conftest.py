import shutil

import pytest

from tests.sweeps.compare.comparisons import compare_in_process, toy_comparison


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """The folder of the toy comparison's spec, which has run into `out`. Tests only read it."""
    folder = tmp_path_factory.mktemp("compared")
    compare_in_process(toy_comparison(folder), folder / "out")
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")
