"""A method's Params model, seen from a spec: its names, its types, and which values it accepts."""

import json
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from enum import Enum
from functools import partial
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from instaparam_core.errors import InputError
from instaparam_core.params import MIRRORS, lifted, nested, validated_params
from search_spaces import Choice, Entry, Range, show
from sweep.process.child import in_child
from sweep.spec.document import Document, KeyPath, SpecError
from sweep.spec.groups import member_field, member_names, options, overlap, value_at, written_default
from sweep.spec.model import Spec, project_of
from sweep.spec.reading import nones_as
from sweep.spec.spelling import did_you_mean, respell
from sweep.spec.stored_values import (
    ABSENT,
    as_number,
    completed,
    declared,
    gives,
    members,
    validator_of,
    written,
)
from sweep.spec.validation import explaining, misplaced, refuse_booleans_as_numbers

KEYS_OF_AN_ENTRY = {*Range.model_fields, *Choice.model_fields}
_OTHER_NAMES = {
    "α": ("alpha",),
    "β": ("beta",),
    "γ": ("gamma",),
    "μ": ("mu",),
    "λ": ("lambda", "ewc_lambda"),
    "lambda": ("ewc_lambda",),
    "lr": ("graph_lr",),
    "graph_lr": ("lr",),
}


def trial_params(spec: Spec, suggested: Mapping[str, Any] | None) -> dict[str, Any]:
    """Every parameter of a trial, validated and fit for JSON. Without `suggested`, those of trial 0.

    An entry of the space that `suggested` leaves out gets the method's default.
    """
    return in_child(spec.project, _trial_params, spec, suggested)


def _trial_params(spec: Spec, suggested: Mapping[str, Any] | None) -> dict[str, Any]:
    with Document({}).pointing():
        parameters = Parameters(spec).for_space(spec.space)
        if suggested is None:
            return parameters.resolve(spec.params)
        return parameters.resolve(parameters.unsearched(spec.params, spec.space) | dict(suggested))


def accepted(spec: Spec, points: Sequence[Mapping[str, Any]]) -> list[bool]:
    """For each of some trials' searched values, whether the method's validators take them."""
    if not (spec.method.declares_its_params and points and spec.space):
        return [True] * len(points)
    return in_child(spec.project, _accepted, spec, points)


def _accepted(spec: Spec, points: Sequence[Mapping[str, Any]]) -> list[bool]:
    parameters = Parameters(spec).for_space(spec.space)
    inherited = parameters.unsearched(spec.params, spec.space)
    return [parameters.validates(inherited | dict(point)) for point in points]


def is_stored_as(spec: Spec, name: str, stored: Any) -> bool:
    """Whether `stored` is the spec's own value of a parameter, in the form that validation gives it."""
    return in_child(spec.project, _is_stored_as, spec, name, stored)


def _is_stored_as(spec: Spec, name: str, stored: Any) -> bool:
    with suppress(SpecError):
        return Parameters(spec).is_stored_as(spec.params, name, stored)
    return False


def spellings(name: str) -> tuple[str, ...]:
    """The parameters that a name may stand for, the likeliest first."""
    letter = unicodedata.normalize("NFKC", name)  # the micro sign becomes μ
    return (name, letter, *_OTHER_NAMES.get(letter, ()))


class Parameters:
    """The parameters of one method, and the members of those that are groups. Faults are SpecErrors."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        try:
            self.signature = spec.method.signature(spec.project, [*spec.space, *spec.params])
        except InputError as error:
            raise SpecError(("method",), str(error)) from error
        self.model = self.signature.model
        self.method = str(spec.method).rpartition(":")[2]
        self.fields = {key: field for key, (_, field) in declared(self.model).items()}
        self._names = {attribute: key for key, (attribute, _) in declared(self.model).items()}
        self._names |= self.signature.other_names
        self._validate = partial(validated_params, self.model)
        self.in_space: list[str] = []
        self.has_our_flip = "flip" in self.fields and MIRRORS in self.fields["flip"].metadata
        self._defaults = {"flip": True} if self.has_our_flip and spec.data.allows_mirroring else {}

    def for_space(self, space: Mapping[str, Entry]) -> Self:
        """A copy whose resolved values have each member that the space names beside its group."""
        parameters = copy(self)
        parameters.in_space = [*space, *(parent for entry in space.values() for parent in entry.when)]
        return parameters

    def find(self, written: str) -> str | None:
        """The parameter or the member that a name stands for, if there is one."""
        for name in spellings(written):
            if name in self.fields or name in self._names:
                return name if name in self.fields else self._names[name]
        above, dot, key = written.rpartition(".")
        group = self.find(above) if dot else None
        return f"{group}.{key}" if group and key and member_field(self.field(group), key) else None

    def overlap(self, name: str, other: str) -> bool:
        """Whether two names are the same, or one is a member of the other.

        A script's `optimizer` and `optimizer.lr` are two parameters, as they are to Hydra.
        """
        return name == other if {name, other} <= self.fields.keys() else overlap(name, other)

    def name(self, path: KeyPath) -> str:
        """The parameter that the last key of `path` stands for."""
        if name := self.find(written := path[-1]):
            return name
        above, dot, key = written.rpartition(".")
        if dot:
            group = self.find(above)
            known = [f"{group}.{key}" for key in member_names(self.field(group))] if group else self.fields
            advice = did_you_mean(written, known, otherwise="It has") if known else f"{group} has no members."
        elif (place := misplaced(key)) is None:
            advice = did_you_mean(written, self.fields, otherwise="It has")
        else:
            advice = place + " It is the same for every trial, and cannot be searched." * (path[0] == "space")
        raise SpecError(path, f"{self.method} has no such parameter. {advice}")

    def split(self, path: KeyPath) -> tuple[str, KeyPath]:
        """The name in a flag's key, as written, and the keys of its entry: `optimizer.lr` and `high`."""
        section, name, *below = path
        while below and not (section == "space" and self._is_key_of_entry(name, below[0])):
            name += f".{below.pop(0)}"
        return name, ("when", ".".join(below[1:])) if below[1:] and below[0] == "when" else tuple(below)

    def _is_key_of_entry(self, written: str, key: str) -> bool:
        """A group has no range, so its `step` or `low` is a member."""
        name = self.find(written)
        if name is None or key in member_names(self.field(name)):
            return name is None and key in KEYS_OF_AN_ENTRY
        if not member_names(self.field(name)) and not self.find(f"{name}.{key}"):
            return True
        return key in (KEYS_OF_AN_ENTRY if Any in self.types(name) else Choice.model_fields)

    def field(self, name: str) -> FieldInfo:
        if name in self.fields:
            return self.fields[name]
        group, _, key = name.rpartition(".")
        member = member_field(self.field(group), key)
        assert member is not None
        return member

    def types(self, name: str) -> set[Any]:
        """The types that a parameter may have. A Literal counts as the type Literal."""
        return {get_origin(option) or option for option in options(self.field(name).annotation)}

    def unsearched(self, params: Mapping[str, Any], searched: Mapping[str, Any]) -> dict[str, Any]:
        """What trials inherit from trial 0: the fixed parameters, and searched ones that have no default."""
        inherited = lifted(params, searched)
        for name in [name for name in inherited if name in searched]:
            if (default := self._in_default_group(name)) is not ABSENT:
                inherited[name] = default
            elif not (self.find(name) and self.field(name).is_required()):
                del inherited[name]
        return inherited

    def _in_default_group(self, name: str) -> Any:
        """The value that a group's default gives a member, where that is not the member's own default."""
        keys = name.split(".") if name not in self.fields and self.find(name) else []
        for group in (".".join(keys[:depth]) for depth in range(1, len(keys))):
            with suppress(ValueError):
                if (value := value_at({group: written_default(self.field(group))}, name)) is not ABSENT:
                    return value
        return ABSENT

    def convert(self, name: str, value: Any, path: KeyPath) -> Any:
        """One value in its parameter's type ("1e-3" as a float). `resolve` reports one that does not fit."""
        value, validate = self._respell(name, value), validator_of(self.field(name))
        try:
            parsed = validate(value)
            typed = self._numbers({name: value})[name]
            converted = completed(
                typed if gives(typed, validate, parsed, exact=False) else value, validate, parsed
            )
        except Exception:  # a user's validator may raise anything
            return value
        _refuse_what_is_lost(value, parsed, path)
        refuse_booleans_as_numbers(value, converted, path)
        return converted

    def resolve(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter's value, given some. What is given stays so, whatever a validator makes of it.

        A default is left out only if writing it would change what the method gets.
        """
        given = self._spelled(given)
        with self._validating(given):
            values = self._with_groups(given)
            params = self._validate(values)
            dumped = self._dump(params)
            for name, value in (members(params) or {}).items():
                if not _is_finite([dumped.get(name), values.get(name)], value):
                    shown = show(value if isinstance(value, float) else values.get(name, dumped.get(name)))
                    raise SpecError(
                        ("params", name), f"{shown} cannot be stored as JSON. Use finite numbers."
                    )
                _refuse_what_is_lost(values.get(name), value, ("params", name))
            numbers = self._numbers(values)
            typed = numbers if gives(numbers, self._validate, params, exact=False) else values
            resolved = completed(typed, self._validate, params, dumped)
            # Every trial is labelled with what is searched, even if a tuple then becomes a list.
            for name in sorted(dumped.keys() & set(self.in_space) - resolved.keys()):
                forms = [dumped[name]]
                with suppress(ValueError):
                    forms.append(written_default(self.fields[name]))
                for value in forms:
                    if gives(resolved | {name: value}, self._validate, params, exact=False):
                        resolved = completed({name: value} | resolved, self._validate, params, dumped)
            if not gives(resolved, self._validate, params, exact=False):
                problem = "gives other values each time that they are validated, so no run would repeat."
                raise SpecError(("params",), f"{self.method}.Params {problem}{self._validators()}")
            refuse_booleans_as_numbers(values, resolved, ("params",))
        return lifted({name: resolved[name] for name in self.fields if name in resolved}, self.in_space)

    def as_given(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The values in the shape that `resolve` gives them, without the defaults that it writes out."""
        given = self._spelled(given)
        with self._validating(given):
            values = self._with_groups(given)
            return lifted(written(self._validate(values), values, defaults=False), self.in_space)

    def accepts(self, given: Mapping[str, Any]) -> bool:
        try:
            self.resolve(given)
        except SpecError:
            return False
        return True

    def validates(self, given: Mapping[str, Any]) -> bool:
        """As `accepts`, but several times quicker, since it does not try whether the values can be stored."""
        return self.fault_in(given) is None

    def fault_in(self, given: Mapping[str, Any]) -> SpecError | None:
        try:
            with self._validating(given):
                self._validate(self._with_groups(self._spelled(given)))
        except SpecError as error:
            return error
        return None

    def is_stored_as(self, given: Mapping[str, Any], name: str, stored: Any) -> bool:
        with self._validating(given):
            values = nested(given, self.fields)
            params = self._validate(values)
            is_its_dump = self._dump(params).get(name, ABSENT) == stored
            return is_its_dump and gives(values | {name: stored}, self._validate, params, exact=False)

    def _spelled(self, given: Mapping[str, Any]) -> dict[str, Any]:
        given = {self.name(("params", name)): value for name, value in given.items()}
        return self._defaults | {name: self._respell(name, value) for name, value in given.items()}

    @contextmanager
    def _validating(self, given: Mapping[str, Any]) -> Iterator[None]:
        try:
            project = project_of(self._spec, self._spec.method.modules(given.values()))
            with project.entered(), explaining(("params",)):
                yield
        except SpecError as error:
            dotted = ".".join(error.path[1:])
            raise type(error)(("params", dotted) if dotted in given else error.path, error.problem) from None
        except InputError as error:
            raise SpecError(("params",), str(error)) from error
        except Exception as error:  # a user's validator or serialiser may raise anything
            problem = f"{self.method}.Params raised {type(error).__name__}: {error}"
            raise SpecError(("params",), problem) from error

    def _dump(self, params: BaseModel) -> dict[str, Any]:
        dumped = params.model_dump(mode="json", by_alias=False, round_trip=True, warnings=False)
        return {name: dumped[attribute] for attribute, name in self._names.items() if attribute in dumped}

    def _with_groups(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Puts members into their groups. A group that is not given starts from its default."""
        values = {name: deepcopy(value) for name, value in given.items() if name in self.fields}
        dotted = [name for name in (*given, *self.in_space) if name not in self.fields]
        for name in sorted(dotted, key=lambda name: name.count(".")):
            keys = name.split(".")
            for group in (".".join(keys[:depth]) for depth in range(1, len(keys))):
                if value_at(values, group) is ABSENT:
                    values = self._with_default(values, group)
                held = value_at(values, group)
                if held in (ABSENT, None) and name in given:
                    values = nested(values | {group: {}}, self.fields)
                elif not isinstance(held, dict):
                    if name in given:
                        raise SpecError(("params", name), f"{group} is {show(held)}, which has no members.")
                    break
            if name in given:
                values = nested(values | {name: given[name]}, self.fields)
        return values

    def _with_default(self, values: dict[str, Any], group: str) -> dict[str, Any]:
        problem = (
            "has a default that a validator or a factory computes, so one member of it cannot be set or "
            "searched alone. Write the whole group under params."
        )
        try:
            default = written_default(self.field(group))
        except ValueError:
            raise SpecError(("params", group), problem) from None
        if default is None:
            return values
        opened = nested(values | {group: default}, self.fields)
        try:
            before = self._validate(values)
        except ValueError:  # the members that are still to come may mend it
            return opened
        repeats, is_kept = (gives(each, self._validate, before, exact=False) for each in (values, opened))
        if repeats and not is_kept:
            raise SpecError(("params", group), problem)
        return opened

    def _validators(self) -> str:
        own = self.model.__pydantic_decorators__
        names = [*own.field_validators, *own.model_validators]
        return f" Its validators are {', '.join(names)}." if names else ""

    def _numbers(self, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        """Each number in its field's type, which the validated value cannot tell if it is another number."""
        typed = dict(values)
        for key, value in values.items():
            if isinstance(value, dict):
                typed[key] = self._numbers(value, f"{prefix}{key}.")
            elif not isinstance(value, bool | None) and (name := self.find(prefix + key)):
                typed[key] = as_number(value, self.types(name))
        return typed

    def with_nulls(self, name: str, value: Any) -> Any:
        """An unquoted None is null wherever the parameter takes that. A script gets what the user typed."""
        nulled = nones_as(None, value)
        if nulled != value and self._spec.method.declares_its_params:
            if nulled is None and self.field(name).default is None:  # as in `name: str = None`
                return None
            with suppress(Exception):  # a user's validator may raise anything
                validator_of(self.field(name))(nulled)
                return nulled
        return value

    def _respell(self, name: str, value: Any) -> Any:
        value = self.with_nulls(name, value)
        if isinstance(value, dict):
            known = (key for key in value if self.find(f"{name}.{key}"))
            return value | {key: self._respell(f"{name}.{key}", value[key]) for key in known}
        words: list[Any] = []
        for option in options(self.field(name).annotation):
            if get_origin(option) is Literal:
                words += get_args(option)
            elif isinstance(option, type) and issubclass(option, Enum):
                words += [member.value for member in option]
        return respell(value, [word for word in words if isinstance(word, str)])


def _refuse_what_is_lost(given: Any, parsed: Any, path: KeyPath) -> None:
    """By default, a group drops a mistyped key in silence. And a secret would not stay one."""
    if given is not None and hasattr(parsed, "get_secret_value"):
        problem = "is a secret, and parameters are stored and shown. Read it from the environment instead."
        raise SpecError(path, problem)
    if isinstance(given, list) and isinstance(parsed, list | tuple):
        for index, pair in enumerate(zip(given, parsed, strict=False)):
            _refuse_what_is_lost(*pair, (*path, str(index)))
    if not isinstance(given, dict) or (held := members(parsed)) is None:
        return
    for key, value in given.items():
        if key in held:
            _refuse_what_is_lost(value, held[key], (*path, key))
        elif not isinstance(getattr(parsed, "root", parsed), dict):
            advice = did_you_mean(key, held, otherwise="The keys here are")
            raise SpecError((*path, key), f"there is no such key. {advice}")


def _is_finite(dumped: Any, value: Any) -> bool:
    # Depending on the field's type, pydantic dumps an infinity as itself or as None.
    try:
        json.dumps([dumped, value if isinstance(value, float) else None], allow_nan=False)
    except ValueError:
        return False
    return True
