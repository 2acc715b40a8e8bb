"""A method's Params model, seen from a spec: its names, its types, and which values it accepts."""

import json
import unicodedata
from collections.abc import Iterator, Mapping
from enum import Enum
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AliasChoices, BaseModel, PydanticUserError, RootModel, TypeAdapter
from pydantic.fields import FieldInfo

from instaparam_core.errors import InputError
from search_spaces import show
from sweep.spec.document import Document, KeyPath, SpecError
from sweep.spec.model import Spec, modules_named, project_of
from sweep.spec.spelling import did_you_mean, respell
from sweep.spec.validation import explaining, misplaced, refuse_booleans_as_numbers

_OTHER_NAMES = {
    "α": ("alpha",),
    "β": ("beta",),
    "γ": ("gamma",),
    "μ": ("mu",),
    "λ": ("lambda", "ewc_lambda"),
    "lambda": ("ewc_lambda",),
    "lr": ("graph_lr",),
}


def trial_params(spec: Spec, suggested: Mapping[str, Any] | None) -> dict[str, Any]:
    """Every parameter of a trial, validated and fit for JSON. Without `suggested`, those of trial 0.

    An entry of the space that `suggested` leaves out gets the method's default.
    """
    with Document({}).pointing(), spec.project.entered():
        parameters = Parameters(spec)
        if suggested is None:
            return parameters.resolve(spec.params)
        return parameters.resolve(parameters.unsearched(spec.params, spec.space) | dict(suggested))


def spellings(name: str) -> tuple[str, ...]:
    """The parameters that a name may stand for, the likeliest first."""
    letter = unicodedata.normalize("NFKC", name)  # the micro sign becomes μ
    return (name, letter, *_OTHER_NAMES.get(letter, ()))


class Parameters:
    """The parameters of one method. Faults are raised as SpecError."""

    def __init__(self, spec: Spec) -> None:
        from instaparam_core.training.loading import load_method  # imports torch

        self._spec, method = spec, spec.method
        try:
            self.learner = load_method(method, spec.project)
        except InputError as error:
            raise SpecError(("method",), str(error)) from error
        self.model = self.learner.Params
        self.method = method.rpartition(":")[2]
        attributes = self.model.model_fields
        self._names = {attribute: _key(attribute, field) for attribute, field in attributes.items()}
        self.fields = {self._names[attribute]: field for attribute, field in attributes.items()}

    def find(self, written: str) -> str | None:
        """The parameter that a name stands for, if there is one."""
        known = (name for name in spellings(written) if name in self.fields or name in self._names)
        return next((name if name in self.fields else self._names[name] for name in known), None)

    def name(self, path: KeyPath) -> str:
        """The parameter that the last key of `path` stands for."""
        if name := self.find(written := path[-1]):
            return name
        advice = misplaced(written)
        if advice is None:
            advice = did_you_mean(written, self.fields, otherwise="It has")
        elif path[0] == "space":
            advice += " It is the same for every trial, and cannot be searched."
        raise SpecError(path, f"{self.method} has no such parameter. {advice}")

    def types(self, name: str) -> set[Any]:
        """The types that a parameter may have. A Literal counts as the type Literal."""
        return {get_origin(option) or option for option in _options(self.fields[name].annotation)}

    def unsearched(self, params: Mapping[str, Any], searched: Mapping[str, Any]) -> dict[str, Any]:
        """What trials inherit from trial 0: the fixed parameters, and searched ones that have no default."""
        return {
            name: value
            for name, value in params.items()
            if name not in searched or (name in self.fields and self.fields[name].is_required())
        }

    def convert(self, name: str, value: Any, path: KeyPath) -> Any:
        """One value in its parameter's type ("1e-3" as a float). `resolve` reports one that does not fit."""
        value = self._respell(name, value)
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(self.fields[name].annotation or Any)
            parsed = adapter.validate_python(value)
            converted = _in_order(adapter.dump_python(parsed, mode="json", round_trip=True), parsed)
        except (ValueError, PydanticUserError):
            return value
        _refuse_ignored_keys(value, parsed, path)
        refuse_booleans_as_numbers(value, converted, path)
        return converted

    def resolve(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter's value, given some."""
        given = {self.name(("params", name)): value for name, value in given.items()}
        given = {name: self._respell(name, value) for name, value in given.items()}
        try:
            project = project_of(self._spec, modules_named(self._spec.method, given.values()))
            with project.entered(), explaining(("params",)):
                params = self.model.model_validate(given)
            dumped = params.model_dump(mode="json", by_alias=False, round_trip=True, warnings=False)
        except SpecError as error:
            raise self._blame(error) from None
        except InputError as error:
            raise SpecError(("params",), str(error)) from error
        except Exception as error:  # a user's validator or serialiser may raise anything
            problem = f"{self.method}.Params raised {type(error).__name__}: {error}"
            raise SpecError(("params",), problem) from error

        resolved = {}
        for attribute, name in self._names.items():
            if attribute not in dumped or not _is_finite(dumped[attribute], getattr(params, attribute)):
                problem = f"{show(getattr(params, attribute))} cannot be stored as JSON, as parameters must."
                raise SpecError(("params", name), problem)
            _refuse_ignored_keys(given.get(name), getattr(params, attribute), ("params", name))
            resolved[name] = _in_order(dumped[attribute], getattr(params, attribute))
        refuse_booleans_as_numbers(given, resolved, ("params",))
        return resolved

    def accepts(self, given: Mapping[str, Any]) -> bool:
        try:
            self.resolve(given)
        except SpecError:
            return False
        return True

    def _respell(self, name: str, value: Any) -> Any:
        words: list[Any] = []
        for option in _options(self.fields[name].annotation):
            if get_origin(option) is Literal:
                words += get_args(option)
            elif isinstance(option, type) and issubclass(option, Enum):
                words += [member.value for member in option]
        return respell(value, [word for word in words if isinstance(word, str)])

    def _blame(self, error: SpecError) -> SpecError:
        """A check of the whole model has no key. If its message opens with a parameter, point at that."""
        subject = error.problem.partition(" ")[0].rstrip(":")
        if error.path == ("params",) and subject in self.fields:
            return SpecError(("params", subject), error.problem)
        return error


def _key(attribute: str, field: FieldInfo) -> str:
    """The key that a model reads a field from: its alias, if it has one."""
    alias = field.validation_alias
    aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((alias for alias in aliases if isinstance(alias, str)), attribute)


def _refuse_ignored_keys(given: Any, parsed: Any, path: KeyPath) -> None:
    """By default, a model nested in Params drops a mistyped key in silence."""
    if not (isinstance(given, dict) and isinstance(parsed, BaseModel)) or isinstance(parsed, RootModel):
        return
    attributes = {_key(name, field): name for name, field in type(parsed).model_fields.items()}
    for key, value in given.items():
        if key not in attributes:
            advice = did_you_mean(key, attributes, otherwise="The keys here are")
            raise SpecError((*path, key), f"there is no such key. {advice}")
        _refuse_ignored_keys(value, getattr(parsed, attributes[key]), (*path, key))


def _in_order(dumped: Any, value: Any) -> Any:
    """A set of words is dumped in another order in each process."""
    is_a_set = isinstance(value, set | frozenset) and isinstance(dumped, list)
    return sorted(dumped) if is_a_set and all(isinstance(item, str) for item in dumped) else dumped


def _options(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _options(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for option in get_args(annotation):
            yield from _options(option)
    else:
        yield annotation


def _is_finite(dumped: Any, value: Any) -> bool:
    # Depending on the field's type, pydantic dumps an infinity as itself or as None.
    try:
        json.dumps([dumped, value if isinstance(value, float) else None], allow_nan=False)
    except ValueError:
        return False
    return True
