"""Reads the fields of pydantic models, dataclasses and TypedDicts alike, by the keys that a spec writes."""

import dataclasses
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cache, lru_cache
from typing import Any, get_type_hints

from pydantic import BaseModel, RootModel, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from instaparam_core.params import key_of

Validate = Callable[[Any], Any]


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
