from contextlib import suppress

import psutil
import pytest

from tests.sweeps.running import Sweep


@pytest.fixture
def make_sweep(tmp_path):
    made = []
    yield lambda **settings: made.append(Sweep(tmp_path, **settings)) or made[-1]
    for process in [process for running in made for process in running.processes + running.survivors()]:
        with suppress(psutil.Error):
            process.kill()
