"""Which modules are a user's own."""

import os
import subprocess
import sys
from importlib.util import module_from_spec, spec_from_file_location

import pytest

import search_spaces
import sweep
from instaparam_core.ownership import is_users_file
from instaparam_core.project import users_modules


def test_another_installations_packages_on_the_path_are_libraries(tmp_path):
    site = tmp_path / "spack/lib/site-packages"
    asking = (
        "import sys; from instaparam_core.ownership import is_users_file as f; print(*map(f, sys.argv[1:]))"
    )
    command = [sys.executable, "-c", asking, site / "nets.py", tmp_path / "nets.py"]
    env = os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{tmp_path}"}
    assert subprocess.check_output(command, env=env, text=True).split() == ["False", "True"]


@pytest.mark.parametrize(
    ("file", "is_users"),
    [
        (__file__, True),
        ("<cell-1>", True),
        ("/home/ada/sweep/instaparam_core_notes.py", True),
        (sweep.__file__, False),
        (search_spaces.__path__[0], False),
        (os.__file__, False),
        (pytest.__file__, False),
        ("<frozen importlib._bootstrap>", False),
    ],
    ids=["a file", "a cell", "a like name", "ours", "our folder", "Python's", "installed", "frozen"],
)
def test_a_file_is_the_users_unless_it_is_ours_pythons_or_installed(file, is_users):
    assert is_users_file(file) == is_users


def test_a_module_that_takes_a_librarys_name_is_seen_to_be_the_users(tmp_path, monkeypatch):
    for folder, is_users in ((tmp_path / "site-packages", False), (tmp_path, True)):
        for name, file in (("nets", "nets/__init__.py"), ("nets.wide", "nets/wide.py")):
            monkeypatch.setitem(
                sys.modules, name, module_from_spec(spec_from_file_location(name, folder / file))
            )
        assert users_modules().get("nets") == (folder / "nets" if is_users else None)
