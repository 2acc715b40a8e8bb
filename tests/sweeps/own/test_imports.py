"""A script and a Learner are led to the same modules by the same import statements."""

import pytest

from sweep.spec import load_spec
from sweep.user_code.finding import code_of
from tests.sweeps.own.methods import MEANS

METHODS = {"a Learner": "mine:Means", "a script": {"command": "python mine.py {split} {seed}"}}
TO_LIB = "import pathlib, sys; sys.path.append(str(pathlib.Path(__file__).parents[1] / 'shared' / 'lib'))"
# By name: the lines at the top of mine.py, the other files, and those of them that are imported.
PROJECTS = {
    "one string": (
        "import sys; sys.path.append('../shared/lib')\ndef late(): import far",
        {
            "../shared/lib/far.py": "import farther",
            "../shared/lib/farther.py": "",
            "../shared/lib/unused.py": "",
        },
        {"far.py", "farther.py"},
    ),
    "a path in parts": (f"{TO_LIB}\ndef late(): import far", {"../shared/lib/far.py": ""}, {"far.py"}),
    "another module extends the path": (
        "def late(): import where, far",
        {"where.py": TO_LIB, "../shared/lib/far.py": ""},
        {"where.py", "far.py"},
    ),
    "a computed import": (
        "def late(): return __import__('near')",
        {"near.py": "x = 1", "unused.py": "x = 1"},
        {"near.py"},
    ),
    "a file before a folder of its name": (
        f"{TO_LIB}\ndef late(): import far",
        {"../shared/lib/far.py": "", "../shared/lib/far/plot.py": ""},
        {"far.py"},
    ),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", PROJECTS)
def test_the_modules_that_are_imported_are_found_and_no_others(project, method, name):
    top, files, imported = PROJECTS[name]
    for path, text in (files | {"mine.py": f"{top}\n{MEANS}    pass"}).items():
        (project / path).parent.mkdir(parents=True, exist_ok=True)
        (project / path).write_text(text)
    code = code_of(load_spec({"data": {"source": "digits"}, "method": METHODS[method]}, searching=False))
    assert {file.name for name, file in code.sources.items() if name not in code.nearby} == {
        "mine.py",
        *imported,
    }
