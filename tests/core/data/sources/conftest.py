import shutil
from types import SimpleNamespace

import psutil
import pytest

from instaparam_core.data.sources import memory


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    return home / "instaparam"


@pytest.fixture
def set_free_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")  # or this machine's own limit would count

    def set_to(available, on_disk=None):
        if on_disk is not None:
            monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=on_disk))
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available))

    return set_to
