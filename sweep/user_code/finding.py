"""From a spec to its `Code`. No other module of this package tells a script from a Learner."""

from collections.abc import Callable, Collection
from pathlib import Path

from sweep.spec import Spec
from sweep.spec.script import Script
from sweep.user_code.code import Code
from sweep.user_code.learner_code import learner_code
from sweep.user_code.script_code import script_code


def code_of(spec: Spec, outputs: Collection[Path] = (), warn: Callable[[str], None] = lambda _: None) -> Code:
    """`outputs` are files that the code names, but that the check has seen it write."""
    if isinstance(spec.method, Script):
        return script_code(spec.method, spec.files)
    return learner_code(spec, outputs, warn)
