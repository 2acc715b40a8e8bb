import sys
import textwrap
from pathlib import Path

import pytest

from instaparam_core import InputError
from sweep.spec import load_spec


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading a user's method adds its folder


@pytest.fixture
def load():
    """Loads text as sweep.yaml. If it has no `data`, that is added below it."""

    def load(text, *overrides, searching=True):
        text = textwrap.dedent(text)
        data = "" if "data:" in text else "\ndata: {source: digits}\n"
        Path("sweep.yaml").write_text(text + data, encoding="utf-8")
        return load_spec("sweep.yaml", overrides, searching=searching)

    return load


@pytest.fixture
def refusal(load):
    """The message with which `load` refuses its arguments."""

    def refusal(*args, **kwargs):
        with pytest.raises(InputError) as caught:
            load(*args, **kwargs)
        return str(caught.value)

    return refusal
