"""Which modules are a user's own."""

import os
import subprocess
import sys


def test_another_installations_packages_on_the_path_are_libraries(tmp_path):
    site = tmp_path / "spack/lib/site-packages"
    asking = "import sys; from instaparam_core.project import is_installed as f; print(*map(f, sys.argv[1:]))"
    command = [sys.executable, "-c", asking, site / "nets.py", tmp_path / "nets.py"]
    env = os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{tmp_path}"}
    assert subprocess.check_output(command, env=env, text=True).split() == ["True", "False"]
