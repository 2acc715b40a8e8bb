"""Runs pydantic, and says its first complaint in a spec's terms."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from search_spaces import SpaceError, show
from sweep.spec.document import KeyPath, SpecError
from sweep.spec.model import SECTIONS, SPEC_KEYS, Spec
from sweep.spec.reading import comma_advice
from sweep.spec.spelling import did_you_mean

_MUST_BE = {
    "greater_than": "above {gt}",
    "greater_than_equal": "at least {ge}",
    "less_than": "below {lt}",
    "less_than_equal": "at most {le}",
    "multiple_of": "a multiple of {multiple_of}",
    "finite_number": "a finite number",
    **dict.fromkeys(["float_parsing", "float_type"], "a number"),
    **dict.fromkeys(["int_parsing", "int_type", "int_from_float"], "a whole number"),
    **dict.fromkeys(["bool_parsing", "bool_type"], "true or false"),
    **dict.fromkeys(["dict_type", "model_type"], "a mapping of keys to values"),
    **dict.fromkeys(["literal_error", "enum"], "{expected}"),
    "list_type": "a list",
    "string_type": "text",
}
_RUN_TOGETHER = re.compile(r"\w+(:\S| ?=)")
_SEPARATE = "Put a colon and a space between a key and its value."
_FROM_WANDB = {"parameters": "space", "metric": "objective", "run_cap": "search.trials"}


def validate_spec(data: Mapping[str, Any]) -> Spec:
    if not isinstance(data.get("origin"), dict | None):
        raise SpecError(("origin",), f"must be a mapping of keys to values, not {show(data['origin'])}.")
    refuse_unknown_keys(data, (), (*SPEC_KEYS, "origin"))
    for name, section in SECTIONS.items():
        if isinstance(data.get(name), dict):
            refuse_unknown_keys(data[name], (name,), tuple(section.model_fields))
    with explaining(()):
        spec = Spec.model_validate(data)
    refuse_booleans_as_numbers(data, spec.model_dump(), ())
    return spec


def refuse_unknown_keys(given: Mapping[str, Any], path: KeyPath, known: tuple[str, ...]) -> None:
    for key in given:
        if key in known:
            continue
        if not path and key in _FROM_WANDB:
            advice = f"What W&B calls {key} is {_FROM_WANDB[key]} here."
        elif not path and key == "methods":
            advice = "A sweep has one `method`. Several make a comparison, which `instaparam compare` runs."
        elif path[:1] == ("methods",) and not _RUN_TOGETHER.match(key):
            advice = did_you_mean(key, known, otherwise="A parameter goes under params. The keys here are")
        elif _RUN_TOGETHER.match(key):
            advice = _SEPARATE
        else:
            hint = "" if path else "A method's parameter goes under params. "
            advice = misplaced(key) or did_you_mean(key, known, otherwise=f"{hint}The keys here are")
        raise SpecError((*path, key), f"there is no such key. {advice}")


def misplaced(key: str) -> str | None:
    """A sentence that says where a key of this name belongs, if a spec has one."""
    if key in SPEC_KEYS:
        return f"{key} belongs at the top level."
    homes = [name for name, section in SECTIONS.items() if key in section.model_fields]
    return f"{key} belongs under {homes[0]}." if homes else None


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
        path = (*path, *map(str, first["loc"]))
        if isinstance(cause := first.get("ctx", {}).get("error"), SpaceError):
            raise SpecError((*path, *cause.path), cause.problem) from None
        raise SpecError(path, _problem(first)) from None


def _problem(error: ErrorDetails) -> str:
    kind, given, context = error["type"], error["input"], error.get("ctx", {})
    if kind == "missing":
        return "is required."
    if kind not in _MUST_BE:
        message = str(context.get("error", error["msg"]))
        return message if message.endswith((".", "?")) else f"{message}."
    if isinstance(given, bool) and context.keys() & {"gt", "ge", "lt", "le", "multiple_of"}:
        return f"{show(given)} is not a number."
    if isinstance(given, str) and re.fullmatch(r"-?\d+,\d+", given):
        return comma_advice(given)

    wanted = _MUST_BE[kind].format_map({key: _tidy(value) for key, value in context.items()})
    problem = f"must be {wanted}, not {show(given)}."
    if kind in ("dict_type", "model_type") and isinstance(given, str):
        if _RUN_TOGETHER.match(given):
            return f"{problem} {_SEPARATE}"
        if error["loc"] == ("data",):
            return f"{problem} Write data: {{source: {given}}}."
    too_large = 1 in (context.get("lt"), context.get("le")) and error["loc"][-1:] != ("gpus",)
    percent = re.fullmatch(r"(\d+(?:\.\d+)?) ?(%?)", str(given))
    if percent and float(percent[1]) <= 100 and (too_large or (percent[2] and kind == "float_parsing")):
        problem += f" It is a fraction: for {float(percent[1]):g}%, write {float(percent[1]) / 100:g}."
    return problem


def _tidy(bound: Any) -> str:
    return str(bound).replace("'", "").removesuffix(".0")
