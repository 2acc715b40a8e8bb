"""Runs pydantic, and turns its first complaint into a SpecError."""

import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from instaparam_core.errors import ConflictError
from instaparam_core.ownership import is_ours, top_of
from search_spaces import SpaceError, show
from sweep.spec.document import ConflictingValueError, KeyPath, RejectedError, SpecError
from sweep.spec.model import METHOD_KEYS, SECTION_KEYS, SPEC_KEYS, Spec
from sweep.spec.spelling import did_you_mean


def validate_spec(data: Mapping[str, Any]) -> Spec:
    if not isinstance(data.get("origin"), dict | None):
        raise SpecError(("origin",), f"must be a mapping of keys to values, not {show(data['origin'])}.")
    if "methods" in data:
        problem = "a sweep has one `method`. Several make a comparison, which `instaparam compare` runs."
        raise SpecError(("methods",), problem)
    refuse_unknown_keys(data, (), (*SPEC_KEYS, "origin"))
    for name, keys in SECTION_KEYS.items():
        if isinstance(data.get(name), dict):
            refuse_unknown_keys(data[name], (name,), keys)
    if isinstance(data.get("method"), dict):
        refuse_unknown_keys(data["method"], ("method",), METHOD_KEYS)
    with explaining(()):
        spec = Spec.model_validate(data)
    refuse_booleans_as_numbers(data, spec.model_dump(), ())
    return spec


def refuse_unknown_keys(given: Mapping[str, Any], path: KeyPath, known: tuple[str, ...]) -> None:
    for key in given:
        if key not in known:
            hint = "A method's parameter goes under params. " if "params" in known else ""
            advice = misplaced(key) or did_you_mean(key, known, otherwise=f"{hint}The keys here are")
            raise SpecError((*path, key), f"there is no such key. {advice}")


def misplaced(key: str) -> str | None:
    """A sentence that says where a key of this name belongs, if a spec has one."""
    if key in SPEC_KEYS:
        return f"{key} belongs at the top level."
    return next((f"{key} belongs under {name}." for name, keys in SECTION_KEYS.items() if key in keys), None)


def refuse_booleans_as_numbers(given: Any, parsed: Any, path: KeyPath) -> None:
    """pydantic reads true as 1."""
    if isinstance(given, bool) and type(parsed) in (int, float):
        raise SpecError(path, f"{show(given)} is not a number.")
    if isinstance(given, dict) and isinstance(parsed, dict):
        for key, value in given.items():
            refuse_booleans_as_numbers(value, parsed.get(key), (*path, key))
    elif isinstance(given, list) and isinstance(parsed, list):
        for value, other in zip(given, parsed, strict=False):
            refuse_booleans_as_numbers(value, other, path)


@contextmanager
def explaining(path: KeyPath) -> Iterator[None]:
    """Turns the errors of pydantic and of the space language into a SpecError below `path`."""
    try:
        yield
    except SpaceError as error:
        raise SpecError((*path, *error.path), error.problem) from None
    except ValidationError as error:
        first = error.errors()[0]
        path, cause = (*path, *map(str, first["loc"])), first.get("ctx", {}).get("error")
        if isinstance(cause, SpaceError):
            raise SpecError((*path, *cause.path), cause.problem) from None
        if isinstance(cause, ConflictError):
            raise ConflictingValueError((*path, cause.name), f"{cause}.") from None
        by_a_user = isinstance(cause, BaseException) and not _is_ours(cause)
        raise (RejectedError if by_a_user else SpecError)(path, _problem(first)) from None


def _is_ours(error: BaseException) -> bool:
    """Whether a validator of ours raised it, or a part of pydantic."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return all(is_ours(name) or top_of(name) == "pydantic" for name in islice(modules, 1))


def _problem(error: ErrorDetails) -> str:
    """A validator's own words, or else pydantic's with the value that they are about."""
    if error["type"] == "missing":
        return "is required."
    if "error" in error.get("ctx", {}):
        message = str(error["ctx"]["error"])
        return message if message.endswith((".", "?")) else f"{message}."
    if error["type"] in ("dict_type", "model_type"):
        return f"must be a mapping of keys to values, not {show(error['input'])}."
    wanted = re.match(r"\w+ should (.*?)(, (unable|got|not) .*)?$", error["msg"])
    return f"must {wanted[1]}, not {show(error['input'])}." if wanted else f"{error['msg']}."
