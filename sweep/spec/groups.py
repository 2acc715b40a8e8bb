"""Parameters that hold others: a model, a dataclass or a dict, whose members have dotted names."""

from collections.abc import Iterator, Mapping
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import RootModel
from pydantic.fields import FieldInfo

from sweep.spec.fields import declared, default_of, members, validator_of
from sweep.spec.stored_values import ABSENT, as_json, validates_to


def options(annotation: Any) -> Iterator[Any]:
    """The types of a union."""
    if get_origin(annotation) is Annotated:
        yield from options(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for option in get_args(annotation):
            yield from options(option)
    elif isinstance(annotation, type) and issubclass(annotation, RootModel):
        yield from options(annotation.model_fields["root"].annotation)
    else:
        yield annotation


def member_names(group: FieldInfo) -> list[str]:
    """The members that a group's type declares. A dict declares none."""
    return [key for option in options(group.annotation) for key in declared(option)]


def member_field(group: FieldInfo, key: str) -> FieldInfo | None:
    """In a union of groups, a member has all the types that they give it."""
    found = []
    for option in options(group.annotation):
        kind = get_origin(option) or option
        if fields := declared(option):
            found += [fields[key][1]] if key in fields else []
        elif kind is Any or (isinstance(kind, type) and issubclass(kind, Mapping)):
            found.append(FieldInfo.from_annotation((Any, *get_args(option))[-1]))
    if len(found) < 2:
        return next(iter(found), None)
    either: Any = Union[tuple(field.annotation for field in found)]  # noqa: UP007 - built from a tuple
    return FieldInfo.from_annotated_attribute(either, found[0].default)


def written_default(group: FieldInfo) -> dict[str, Any] | None:
    """The fewest keys that a spec must write to get a group's default.

    A member that a validator derives from others is left out, so that it follows when those are searched.
    None if the default is no group. Raises ValueError if no values give it.
    """
    if group.is_required() or members(default := default_of(group)) is None:
        return None
    values: dict[str, Any] = as_json(default)
    validate = validator_of(group)
    target = validate(default) if isinstance(default, dict) else default

    def drop_needless_keys(held: dict[str, Any], field: FieldInfo) -> None:
        for key in list(held):
            member = member_field(field, key)
            # A Literal may be what tells the groups of a union apart.
            if member is None or any(get_origin(kind) is Literal for kind in options(member.annotation)):
                continue
            value = held.pop(key)
            if not validates_to(values, validate, target, exact=False):
                held[key] = value
                if isinstance(value, dict):
                    drop_needless_keys(value, member)

    drop_needless_keys(values, group)
    if not validates_to(values, validate, target, exact=False):
        raise ValueError("no values give the default")
    return values


def is_within(name: str, group: str) -> bool:
    return f"{name}.".startswith(f"{group}.")


def overlap(name: str, other: str) -> bool:
    """Whether two dotted names are the same, or one is a member of the other."""
    return is_within(name, other) or is_within(other, name)


def leaves(name: str, value: Any) -> dict[str, Any]:
    """The members that a value spells out, by their dotted names."""
    if not (isinstance(value, dict) and value):
        return {name: value}
    return {at: leaf for key, item in value.items() for at, leaf in leaves(f"{name}.{key}", item).items()}


def value_at(params: Mapping[str, Any], name: str) -> Any:
    """A parameter's or a member's value, wherever it stands, or ABSENT."""
    if name in params:
        return params[name]
    group, dot, key = name.rpartition(".")
    held = value_at(params, group) if dot else None
    return held.get(key, ABSENT) if isinstance(held, dict) else ABSENT


def remove(params: dict[str, Any], name: str) -> None:
    """Takes a parameter or a member out, wherever it stands, and with it the members that stand apart."""
    for key in [key for key in params if is_within(key, name)]:
        del params[key]
    for key, held in params.items():
        if is_within(name, key) and isinstance(held, dict):
            remove(held, name.removeprefix(f"{key}."))
