import sys

import pytest

from instaparam_core.errors import InputError
from instaparam_core.project import Project
from instaparam_core.training.loading import load_method

WHOLE = """
from pydantic import BaseModel
from instaparam_core import Learner
class Mine(Learner):
    class Params(BaseModel): ...
    observe = predict = state_dict = load_state_dict = print
"""


@pytest.fixture(autouse=True)
def _forget_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith("mine")]:
        del sys.modules[name]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return Project(folder)


def test_a_package_beside_the_spec_and_what_it_imports_from_there(tmp_path):
    files = {
        "mine/__init__.py": "",
        "mine/method.py": "import mine_layers" + WHOLE,
        "mine_layers.py": "",
        "x.py": "",
    }
    assert load_method("mine.method:Mine", write(tmp_path, files)).__name__ == "Mine"


def test_two_specs_may_each_have_a_module_of_one_name(tmp_path):
    for version in (1, 2):
        folder = write(tmp_path / str(version), {"mine.py": f"{WHOLE}    version = {version}"})
        assert load_method("mine:Mine", folder).version == version


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "there is no module mine"),
        ("import absent_package", "raised ModuleNotFoundError: No module named 'absent_package'"),
        ("def (", "raised SyntaxError"),
        ("class Mine: ...", "no subclass of instaparam_core.Learner named Mine"),
        (WHOLE.replace("observe = predict = ", ""), "Mine must define observe, predict"),
        (WHOLE.replace("(BaseModel)", ""), "pydantic model named Params"),
        (f"{WHOLE}    pretrain = print", "must define load_pretrained too"),
    ],
)
def test_what_is_wrong_with_a_method_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_method("mine:Mine", write(tmp_path, {"mine.py": text} if text else {}))


def test_a_file_cannot_take_the_name_of_a_module_in_use(tmp_path):
    with pytest.raises(InputError, match="the name random is taken"):
        load_method("random:Mine", write(tmp_path, {"random.py": WHOLE}))
