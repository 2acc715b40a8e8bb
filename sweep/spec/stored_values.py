"""Values to store, from which one validation gives the very model that the user's values gave.

A model's own dump will not do. Its validators have already changed it, and would change it again.
"""

import dataclasses
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from enum import Enum
from functools import cache, lru_cache
from types import NoneType
from typing import Any, Final, get_type_hints

from pydantic import BaseModel, RootModel, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from instaparam_core.params import key_of

ABSENT: Final = object()
Validate = Callable[[Any], Any]
_SCALARS: dict[type, TypeAdapter[Any]] = {kind: TypeAdapter(kind) for kind in (bool, int, float, str)}


def completed(given: Any, validate: Validate, model: Any, dumped: Mapping[str, Any] | None = None) -> Any:
    """`given`, which was validated as `model`, with each default written out whose writing changes nothing.

    `dumped` has what the model's serialisers write, for the types that only they can turn into JSON.
    """
    with suppress(Exception):  # a user's validator may raise anything, and then the long way decides
        whole = written(model, given)
        if is_same(model, again := validate(whole)):
            return written(again, whole)

    # A private attribute that differs between any two validations, such as the time, does not count.
    exact = is_same(model, validate(given))
    values = deepcopy(given)

    def holds(candidate: Any) -> bool:
        return gives(candidate, validate, model, exact=exact)

    def fill(group: Any, parsed: Any, serialised: Mapping[str, Any]) -> None:
        for key, member in (members(parsed) or {}).items() if isinstance(group, dict) else ():
            if key in group:
                fill(group[key], member, {})
                continue
            for spelling in _spellings(parsed, key, serialised) if _has_defaults(parsed) else ():
                group[key] = spelling
                if holds(values):
                    break
            else:
                group.pop(key, None)

    before = ABSENT
    while values != before:  # one default may have to be written before another can be
        before = deepcopy(values)
        fill(values, model, dumped or {})
    typed = written(validate(values), values, defaults=False)
    return typed if holds(typed) else values


def _has_defaults(group: Any) -> bool:
    """A dict has none: a key that was not given is a validator's work."""
    return not isinstance(group, dict | RootModel)


def _spellings(group: Any, key: str, serialised: Mapping[str, Any]) -> Iterator[Any]:
    """What a member that was left out may be written as: its value, or its default before any validator."""
    with suppress(ValueError):
        yield written((members(group) or {})[key])
    kind: Any = type(group)
    with suppress(ValueError, KeyError):
        yield written(default_of(declared(kind)[key][1]))
    if key in serialised:
        yield serialised[key]


def gives(values: Any, validate: Validate, model: Any, *, exact: bool) -> bool:
    try:
        return is_same(model, validate(values), exact=exact)
    except Exception:  # a user's validator may raise anything
        return False


def written(value: Any, given: Any = ABSENT, *, defaults: bool = True) -> Any:
    """A validated value as JSON, in its type ("1e-3" as a float), but as `given` where that was changed.

    Raises ValueError if JSON cannot hold a part that was not given.
    """
    if type(value) in (bool, int, str, NoneType) or (type(value) is float and math.isfinite(value)):
        return value if given is ABSENT or _is_spelling_of(given, value) else given
    value = value.root if isinstance(value, RootModel) else value
    if (group := members(value)) is not None and (given is ABSENT or isinstance(given, dict)):
        own = given if isinstance(given, dict) else {}
        is_filled = defaults and (given is ABSENT or _has_defaults(value))
        keys = [key for key in group if is_filled or key in own]
        typed = {key: written(group[key], own.get(key, ABSENT), defaults=defaults) for key in keys}
        return typed | {key: item for key, item in own.items() if key not in group}
    if isinstance(value, set | frozenset):  # which has another order in each process
        with suppress(TypeError):
            items = sorted(map(written, value))
            return items if given is ABSENT or sorted(given) == items else given
    if isinstance(value, list | tuple):
        if given is ABSENT:
            return [written(item) for item in value]
        if isinstance(given, list) and len(given) == len(value):
            return [written(*pair, defaults=defaults) for pair in zip(value, given, strict=True)]
    if given is ABSENT:
        return json.loads(json.dumps(to_jsonable_python(value), allow_nan=False))
    with suppress(ValueError):
        if _is_spelling_of(given, plain := written(value)):
            return plain
    return given


def _is_spelling_of(given: Any, value: Any) -> bool:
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
    """Whether a method could take `other` for `value`. `exact` also counts private attributes and tuples.

    pydantic leaves a default unvalidated. So text may become a number or a path, and a dict a model.
    """
    if value is other:
        return True
    if type(value) in _SCALARS:
        with suppress(ValueError):
            return bool(written(other, value) == written(other))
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
    # A function or a generator equals only itself, and each validation may make a new one.
    kind: Any = type(value)
    if kind.__eq__ is object.__eq__:
        return getattr(value, "__qualname__", None) == getattr(other, "__qualname__", None)
    return bool(value == other)


def members(value: Any) -> dict[str, Any] | None:
    """What a model, a dataclass or a dict holds, by the keys that a spec writes. None for anything else."""
    if isinstance(value, RootModel):
        return members(value.root)
    if isinstance(value, dict):
        return dict(zip(to_jsonable_python(dict.fromkeys(value)), value.values(), strict=False))
    if not (isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))):
        return None
    kind: Any = type(value)
    own = {key: getattr(value, attribute, None) for key, (attribute, _) in declared(kind).items()}
    return own | (getattr(value, "model_extra", None) or {})


@lru_cache
def declared(kind: Any) -> Mapping[str, tuple[str, FieldInfo]]:
    """The attribute and the field behind each key of a model, a dataclass or a TypedDict."""
    fields: Mapping[str, FieldInfo] = {}
    if hasattr(kind, "__pydantic_fields__"):
        fields = kind.__pydantic_fields__
    elif dataclasses.is_dataclass(kind):
        hints, own = get_type_hints(kind), dataclasses.fields(kind)
        fields = {f.name: FieldInfo.from_annotated_attribute(hints[f.name], f) for f in own}
    elif hasattr(kind, "__required_keys__"):
        fields = {name: FieldInfo.from_annotation(hint) for name, hint in get_type_hints(kind).items()}
    return {key_of(name, field): (name, field) for name, field in fields.items()}


def default_of(field: FieldInfo) -> Any:
    """Raises ValueError for a field that has none, or computes it from other fields."""
    if field.is_required() or field.default_factory_takes_validated_data:
        raise ValueError("the field has no default")
    return field.get_default(call_default_factory=True)


def validator_of(field: FieldInfo) -> Validate:
    """Validates a value by the field's type alone."""
    adapter = cache(lambda: TypeAdapter(field.annotation or Any))
    return lambda value: adapter().validate_python(deepcopy(value), strict=False, by_alias=True, by_name=True)
