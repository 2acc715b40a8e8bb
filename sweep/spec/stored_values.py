"""Finds the JSON values to store for a method's parameters, with the defaults written out.

A run validates the stored values again, and must get the very model that the user's values gave. Storing
`model_dump()` would not do, since validators would then act twice: one that scales `lr` by the batch size
would scale it again in every run. So what the user gave is stored as given. A default is written out only
after a check that validating it gives the same model.
"""

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from enum import Enum
from types import NoneType
from typing import Any, Final

from pydantic import BaseModel, RootModel, TypeAdapter
from pydantic_core import to_jsonable_python

from sweep.spec.fields import Validate, declared, default_of, members

ABSENT: Final = object()
"""Stands for a value that was not given, since None is a value."""
_SCALARS: dict[type, TypeAdapter[Any]] = {kind: TypeAdapter(kind) for kind in (bool, int, float, str)}


def with_defaults_written(
    given: Any, validate: Validate, model: Any, dumped: Mapping[str, Any] | None = None
) -> Any:
    """`given`, and each default that can be added to it without changing what it validates to.

    Args:
        given: The user's values.
        validate: Turns such values into a model.
        model: What `given` has validated to.
        dumped: The model's own dump, for values that only its serialisers can turn into JSON.
    """
    # Usually no validator changes anything, and all defaults can be written at once.
    with suppress(Exception):  # a user's validator may raise anything
        whole = as_json(model, given)
        if is_same(model, again := validate(whole)):
            return as_json(again, whole)

    # Otherwise they are tried one by one. If two validations of the same values differ in a private
    # attribute, such as a time stamp, then private attributes are not compared.
    exact = is_same(model, validate(given))
    values = deepcopy(given)

    def keeps_the_model(candidate: Any) -> bool:
        return validates_to(candidate, validate, model, exact=exact)

    def add_defaults(group: Any, parsed: Any, serialised: Mapping[str, Any]) -> None:
        if not isinstance(group, dict):
            return
        for key, member in (members(parsed) or {}).items():
            if key in group:
                add_defaults(group[key], member, {})
                continue
            for candidate in _ways_to_write(parsed, key, serialised) if _has_defaults(parsed) else ():
                group[key] = candidate
                if keeps_the_model(values):
                    break
            else:
                group.pop(key, None)

    before = ABSENT
    while values != before:  # one default may have to be written before another can be
        before = deepcopy(values)
        add_defaults(values, model, dumped or {})
    typed = as_json(validate(values), values, defaults=False)
    return typed if keeps_the_model(typed) else values


def _has_defaults(group: Any) -> bool:
    """A dict has none. If it holds a key that the user did not give, a validator has added that."""
    return not isinstance(group, dict | RootModel)


def _ways_to_write(group: Any, key: str, serialised: Mapping[str, Any]) -> Iterator[Any]:
    """Candidates for a field that was left out: its validated value, its declared default, and its dump."""
    with suppress(ValueError):
        yield as_json((members(group) or {})[key])
    kind: Any = type(group)
    with suppress(ValueError, KeyError):
        yield as_json(default_of(declared(kind)[key][1]))
    if key in serialised:
        yield serialised[key]


def validates_to(values: Any, validate: Validate, model: Any, *, exact: bool) -> bool:
    """Whether validating `values` gives `model`. `exact` is as in `is_same`."""
    try:
        return is_same(model, validate(values), exact=exact)
    except Exception:  # a user's validator may raise anything
        return False


def as_json(value: Any, given: Any = ABSENT, *, defaults: bool = True) -> Any:
    """A validated value as JSON.

    Where validation has only converted what was `given`, as "1e-3" to 0.001, it has the converted value.
    Where a validator has changed it, it has what was given. Without `defaults`, it has only the given keys.

    Raises ValueError if JSON cannot hold a part that was not given.
    """
    if type(value) in (bool, int, str, NoneType) or (type(value) is float and math.isfinite(value)):
        return value if given is ABSENT or _is_spelling_of(given, value) else given
    value = value.root if isinstance(value, RootModel) else value
    if (group := members(value)) is not None and (given is ABSENT or isinstance(given, dict)):
        own = given if isinstance(given, dict) else {}
        is_filled = defaults and (given is ABSENT or _has_defaults(value))
        keys = [key for key in group if is_filled or key in own]
        typed = {key: as_json(group[key], own.get(key, ABSENT), defaults=defaults) for key in keys}
        return typed | {key: item for key, item in own.items() if key not in group}
    if isinstance(value, set | frozenset):  # it is sorted, since a set's order differs between processes
        with suppress(TypeError):
            items = sorted(map(as_json, value))
            return items if given is ABSENT or sorted(given) == items else given
    if isinstance(value, list | tuple):
        if given is ABSENT:
            return [as_json(item) for item in value]
        if isinstance(given, list) and len(given) == len(value):
            return [as_json(*pair, defaults=defaults) for pair in zip(value, given, strict=True)]
    if given is ABSENT:
        return json.loads(json.dumps(to_jsonable_python(value), allow_nan=False))
    with suppress(ValueError):
        if _is_spelling_of(given, plain := as_json(value)):
            return plain
    return given


def _is_spelling_of(given: Any, value: Any) -> bool:
    """Whether converting `given` to the type of `value` gives that, as "3" gives 3."""
    if type(given) is type(value):
        return bool(given == value)
    try:
        return type(value) in _SCALARS and _SCALARS[type(value)].validate_python(given) == value
    except ValueError:
        return False


def as_number(value: Any, types: set[Any]) -> Any:
    """A number or its text, in the one type of number that a field takes. Anything else stays as it is."""
    if type(value) in (int, float, str) and (kinds := types - {NoneType}) in ({int}, {float}):
        with suppress(ValueError):
            number = _SCALARS[kinds.pop()].validate_python(value)
            return number if abs(number) < math.inf else value
    return value


def is_same(value: Any, other: Any, *, exact: bool = True) -> bool:
    """Whether two validated values are the same to a method.

    pydantic does not validate a default, but does once it is written out. So `other` may be a number or a
    path where `value` is text, and a model where `value` is a dict. With `exact`, private attributes must be
    equal too, and a list does not pass for a tuple.
    """
    if value is other:
        return True
    if type(value) in _SCALARS:
        with suppress(ValueError):
            return bool(as_json(other, value) == as_json(other))
        return repr(value) == repr(other)
    if isinstance(value, list | tuple):
        fits = isinstance(other, tuple if exact and isinstance(value, tuple) else list | tuple)
        pairs = zip(value, other, strict=True) if fits and len(value) == len(other) else None
        return pairs is not None and all(is_same(*pair, exact=exact) for pair in pairs)
    if isinstance(value, dict) and not isinstance(other, dict) and (held := members(other)):
        other = {key: held[key] for key in held if key in value}
    if isinstance(value, dict):
        keys = value.keys() if isinstance(other, dict) and value.keys() == other.keys() else None
        return keys is not None and all(is_same(value[key], other[key], exact=exact) for key in keys)
    if type(value) is not type(other) or isinstance(value, Enum | type):
        return False
    if isinstance(value, BaseModel):
        private = is_same(value.__pydantic_private__, other.__pydantic_private__) if exact else True
        return private and is_same(dict(value), dict(other), exact=exact)
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return all(is_same(getattr(value, n, None), getattr(other, n, None), exact=exact) for n in names)
    if hasattr(value, "tolist"):  # arrays and tensors
        return is_same(value.tolist(), other.tolist())
    # Each validation may make a new function or generator, which equals only itself. So names are compared.
    kind: Any = type(value)
    if kind.__eq__ is object.__eq__:
        return getattr(value, "__qualname__", None) == getattr(other, "__qualname__", None)
    return bool(value == other)
