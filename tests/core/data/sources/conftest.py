from types import SimpleNamespace

import psutil
import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    return home / "instaparam"


@pytest.fixture
def set_free_bytes(monkeypatch):
    def set_to(available):
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available))

    return set_to
