"""Builds an encoder in a process of its own, to learn what tells it from others."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from instaparam_core.encoders.encoder import Encoder, Signature
from instaparam_core.ownership import is_users_file
from instaparam_core.project import Project
from sweep.process.child import Child
from sweep.runner.machine import variables_without_gpus, worker_here
from sweep.spec import RunSpec, Spec
from sweep.store.code_record import file_digest

Result = TypeVar("Result")

_OF_THE_SYSTEM = ("/proc/", "/sys/")
_opened: set[str] = set()
"""In such a process, the files that Python has opened for reading."""


def in_a_new_child(spec: Spec | RunSpec, work: Callable[[], Result]) -> Result:
    """A new one, so that the user's modules in it are only those of the work, and as they are on disk."""
    hidden = {} if worker_here(spec.resources).gpus else variables_without_gpus()
    with closing(Child()) as child:
        return child.call(partial(_in_the_project, spec.project, hidden, work))


def signature_of(encoder: Encoder) -> Signature:
    """In that child. The files that a user's encoder has read, such as a vocabulary, count as its code."""
    if not encoder.recipe.is_users:
        return encoder.signature
    digests = set()
    for name in [name for name in _opened if is_users_file(name) and not name.startswith(_OF_THE_SYSTEM)]:
        if (file := Path(name)).is_file() and file.suffix not in (".py", ".pyc"):
            with suppress(OSError):
                digests.add(file_digest(file))
    code = hashlib.sha256(repr([encoder.signature.code, sorted(digests)]).encode())
    return encoder.signature._replace(code=code.hexdigest()[:16])


def _in_the_project(project: Project, variables: dict[str, str], work: Callable[[], Result]) -> Result:
    os.environ.update(variables)
    with project.entered():
        sys.addaudithook(_note_opened_file)
        return work()


def _note_opened_file(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_ACCMODE:
        _opened.add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100
