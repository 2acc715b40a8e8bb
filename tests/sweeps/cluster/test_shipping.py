import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import version

import pytest

from instaparam_core.errors import InputError
from sweep.cluster import shipping
from sweep.spec import load_spec
from sweep.user_code.finding import code_of
from tests.sweeps.toy import toy_spec

OURS = {"instaparam_core", "search_spaces", "sweep", "instaparam_sweep.dist-info"}


def shipment(spec):
    return shipping.shipment((spec, code_of(spec)))


def test_it_holds_our_packages_and_the_method_and_nothing_else(tmp_path):
    spec = load_spec(toy_spec(tmp_path), searching=True)
    (tmp_path / ".env").write_text("a secret")
    (tmp_path / "images.npz").write_text("a data set")
    with shipment(spec) as folder:
        assert {entry.name for entry in folder.iterdir()} == OURS | {"toy_method.py"}
        assert (folder / "search_spaces/presets/digits.yaml").is_file()
        assert not list(folder.rglob("*.pyc"))
    assert not folder.exists()


def test_a_shipped_copy_knows_its_version_and_the_users_commit(tmp_path):
    spec = load_spec(toy_spec(tmp_path), searching=True)
    git = ["git", "-C", tmp_path, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--allow-empty", "--no-gpg-sign", "-m", "First"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    # Without site-packages, and so without the installed project.
    script = "exec(open('sweep/process/provenance.py').read()); print(own_version(), _git_commit(None))"
    with shipment(spec) as folder:
        printed = subprocess.check_output([sys.executable, "-S", "-c", script], cwd=folder, text=True)
    assert printed.split() == [version("instaparam-sweep"), commit]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A spec whose method is in a package elsewhere on the path, and that package."""
    package = toy_spec(tmp_path / "site/lab_methods").parent
    (package / "__init__.py").touch()
    monkeypatch.syspath_prepend(package.parent)
    return load_spec(
        toy_spec(tmp_path / "specs", method="lab_methods.toy_method:Toy"), searching=True
    ), package


def test_an_installed_package_goes_whole(installed):
    with shipment(installed[0]) as folder:
        assert {file.name for file in folder.glob("lab_methods/*")} == {
            "__init__.py",
            "toy_method.py",
            "toy.yaml",
        }


def test_a_compiled_package_is_left_to_the_nodes(installed):
    spec, package = installed
    (package / f"kernels{EXTENSION_SUFFIXES[0]}").touch()
    with shipment(spec) as folder:
        assert {entry.name for entry in folder.iterdir()} == OURS


def test_a_huge_package_is_refused(installed, monkeypatch):
    monkeypatch.setattr(shipping, "_LARGEST_PACKAGE_BYTES", 100)
    with pytest.raises(InputError, match="lab_methods is too large"), shipment(installed[0]):
        pass
