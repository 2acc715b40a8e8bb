"""Asks a method's validators about a trial's parameters. A user's validators run in a child process."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from sweep.process.child import in_child
from sweep.spec.document import Document, SpecError
from sweep.spec.model import Spec
from sweep.spec.parameters import Parameters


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
