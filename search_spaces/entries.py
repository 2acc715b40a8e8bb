"""The two kinds of entry in a space: a range and a set of choices."""

import json
import math
from collections.abc import Hashable, Iterable, Mapping
from difflib import get_close_matches
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, PlainValidator, model_serializer, model_validator

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution
    from optuna.trial import BaseTrial

MAX_CHOICES = 1000
# Optuna keeps every value as a double, which counts exactly only up to about 9e15.
MAX_MAGNITUDE = 10**15
LIST_IN_A_CONDITION = " A value that is a list goes inside another, as in [[64, 64]]."

Scalar = bool | int | float | str | None
Value = Scalar | list[Any] | dict[str, Any]


class SpaceError(ValueError):
    """A space is wrong. `path` holds the keys that lead to the fault."""

    def __init__(self, problem: str, path: tuple[str, ...] = ()) -> None:
        super().__init__(f"{'.'.join(path)}: {problem}" if path else problem)
        self.problem = problem
        self.path = path


def show(value: Any) -> str:
    """A value as a spec would spell it, cut short if it is long."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:79]}…"


def _number(given: Any) -> int | float:
    if isinstance(given, bool):
        raise SpaceError(f"{show(given)} is not a number.")
    try:
        number = given if isinstance(given, int) else float(given)
        if math.isfinite(number):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise SpaceError(f"must be a finite number, such as 0.5 or 1e-3, not {show(given)}.")


def _values(given: Any, advice: str = "") -> tuple[Value, ...]:
    if not isinstance(given, list | tuple) or not given:
        raise SpaceError("must be a list of at least one value.")
    if len(given) > MAX_CHOICES:
        raise SpaceError(f"has {len(given):,} values, and the limit is {MAX_CHOICES:,}. Use a range.")
    values: dict[Hashable, Value] = {}
    for value in map(_as_stored, given):
        if _identity(value) in values:
            raise SpaceError(f"holds {show(value)} twice.{advice}")
        values[_identity(value)] = value
    return tuple(values.values())


def _as_stored(value: Any) -> Any:
    """As it comes back from JSON, where a tuple is a list."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        raise SpaceError(
            f"holds {show(value)}. A choice is what JSON can hold, with finite numbers."
        ) from None


def _identity(value: object) -> Hashable:
    """Equal for equal values, except that true is not 1 at any depth."""
    if isinstance(value, list):
        return tuple(map(_identity, value))
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    return (bool, value) if isinstance(value, bool) else value


def _one_or_more_values(given: Any) -> tuple[Value, ...]:
    return _values(given if isinstance(given, list | tuple) else [given], LIST_IN_A_CONDITION)


Number = Annotated[int | float, PlainValidator(_number, json_schema_input_type=float)]
Values = Annotated[tuple[Value, ...], PlainValidator(_values, json_schema_input_type=list[Value])]
Wanted = Annotated[
    tuple[Value, ...], PlainValidator(_one_or_more_values, json_schema_input_type=Value | list[Value])
]


class _Conditional(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    when: dict[str, Wanted] = {}
    """Search this only in trials where each named parameter has the given value, or one of them."""

    def _written_condition(self) -> dict[str, Any]:
        # A lone list keeps its outer brackets, or it would be read back as several values.
        when = {
            name: values[0] if len(values) == 1 and not isinstance(values[0], list) else list(values)
            for name, values in self.when.items()
        }
        return {"when": when} if when else {}


class Range(_Conditional):
    """Numbers from `low` to `high`, both included."""

    low: Number
    """The least value."""
    high: Number
    """The greatest value."""
    log: bool = False
    """Spread the trials evenly over orders of magnitude."""
    step: Number | None = None
    """The distance between neighbouring values."""

    @model_validator(mode="after")
    def _holds_values(self) -> Self:
        if self.low > self.high:
            raise SpaceError(f"low ({self.low}) is above high ({self.high}). Swap them.")
        if self.log and self.low <= 0:
            raise SpaceError(f"a log range cannot start at {self.low}. Start above 0, or list choices.")
        if max(abs(self.low), abs(self.high)) > MAX_MAGNITUDE:
            raise SpaceError(f"a range must stay within ±{MAX_MAGNITUDE:.0e}.")
        if self.step is not None:
            self._check_step(self.step)
        return self

    def _check_step(self, step: float) -> None:
        if self.log:
            raise SpaceError("a log range cannot have a step. Drop one of the two, or list choices.")
        if step <= 0:
            raise SpaceError(f"must be above 0, not {step}.", ("step",))
        steps = self._steps_to(self.high)
        if steps > MAX_MAGNITUDE:
            raise SpaceError(f"{step} is too fine for this range. Leave it out.", ("step",))
        if steps.denominator != 1:
            raise SpaceError(
                f"steps of {step} from {self.low} miss high ({self.high}). "
                f"End at {self.nth(math.floor(steps))} or {self.nth(math.ceil(steps))}."
            )

    @model_serializer
    def written(self) -> Any:
        """The entry as a spec holds it."""
        scale = {"log": True} if self.log else {} if self.step is None else {"step": self.step}
        return {"low": self.low, "high": self.high, **scale, **self._written_condition()}

    @property
    def whole(self) -> bool:
        """Whether the values are ints. The numbers' own types say so, and thus survive being stored."""
        return not any(isinstance(number, float) for number in (self.low, self.high, self.step))

    @property
    def size(self) -> int | None:
        """How many values there are, or None for a continuous range."""
        return int(self._steps_to(self.high)) + 1 if self.whole or self.step else None

    def nth(self, index: int) -> int | float:
        """A value of a range that has a size."""
        value = _decimal(self.low) + index * _decimal(self.step or 1)
        return int(value) if self.whole else float(value)

    def at(self, share: float) -> int | float:
        """The value that lies so far along the range, on its own scale. `share` is from 0 up to 1."""
        if self.size is not None and not self.log:
            return self.nth(int(share * self.size))
        if not self.log:
            return self.nearest(self.low + share * (self.high - self.low))
        low, high = (self.low - 0.5, self.high + 0.5) if self.whole else (self.low, self.high)
        return self.nearest(low * math.pow(high / low, share))

    def nearest(self, value: float) -> int | float:
        inside = min(max(value, self.low), self.high)
        return inside if self.size is None else self.nth(round(self._steps_to(inside)))

    def _steps_to(self, value: float) -> Fraction:
        return (_decimal(value) - _decimal(self.low)) / _decimal(self.step or 1)

    def __contains__(self, value: object) -> bool:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        if not self.low <= value <= self.high:
            return False
        return self.size is None or self.nth(round(self._steps_to(value))) == value

    def suggest(self, trial: "BaseTrial", name: str) -> Value:
        if self.whole:
            step = int(self.step or 1)
            return trial.suggest_int(name, int(self.low), int(self.high), step=step, log=self.log)
        value = trial.suggest_float(name, self.low, self.high, step=self.step, log=self.log)
        # Optuna steps in binary and arrives at 0.30000000000000004, which no `when` would match.
        return self.nth(round(self._steps_to(value))) if self.step else value

    def for_optuna(self, value: float) -> Scalar:
        return value

    def distribution(self) -> "BaseDistribution":
        from optuna.distributions import FloatDistribution, IntDistribution

        if self.whole:
            return IntDistribution(int(self.low), int(self.high), step=int(self.step or 1), log=self.log)
        return FloatDistribution(self.low, self.high, step=self.step, log=self.log)


def _decimal(number: float) -> Fraction:
    """The number as it was written: 0.1 is one tenth, not the nearest double."""
    return Fraction(str(number))


class Choice(_Conditional):
    """One of a list of values."""

    choices: Values
    """The values to try."""

    @model_serializer
    def written(self) -> Any:
        """The entry as a spec holds it."""
        choices = list(self.choices)
        return {"choices": choices, **self._written_condition()} if self.when else choices

    @property
    def size(self) -> int:
        return len(self.choices)

    def nth(self, index: int) -> Value:
        return self.choices[index]

    def at(self, share: float) -> Value:
        return self.nth(int(share * self.size))

    def __contains__(self, value: object) -> bool:
        return is_among(value, self.choices)

    def suggest(self, trial: "BaseTrial", name: str) -> Value:
        return self.nth(self._labels.index(trial.suggest_categorical(name, self._labels)))

    def for_optuna(self, value: Value) -> Scalar:
        return self._labels[index_among(value, self.choices)]

    @cached_property
    def _labels(self) -> tuple[Scalar, ...]:
        """Optuna stores only scalars, so it gets JSON for the rest. If it would mix two up, then for all."""
        labels = tuple(value if isinstance(value, Scalar) else json.dumps(value) for value in self.choices)
        return labels if len(set(labels)) == self.size else tuple(map(json.dumps, self.choices))

    def distribution(self) -> "BaseDistribution":
        from optuna.distributions import CategoricalDistribution

        return CategoricalDistribution(self._labels)


Entry = Range | Choice


def is_among(value: object, values: Iterable[Value]) -> bool:
    """Like `in`, except that true is not 1."""
    return any(_is_same(value, other) for other in values)


def index_among(value: object, values: Iterable[Value]) -> int:
    """Like `list.index`, except that true is not 1."""
    return [_is_same(value, other) for other in values].index(True)


def _is_same(value: object, other: object) -> bool:
    return value == other and _identity(value) == _identity(other)


def parse_entry(written: Any) -> Entry:
    """The entry that a spec's list or mapping stands for. Raises a ValueError if it is neither kind."""
    if isinstance(written, Entry):
        return written
    if isinstance(written, list | tuple):
        return Choice(choices=_values(written))
    if not isinstance(written, Mapping):
        raise SpaceError(
            f"must be a range, {{low: 0.1, high: 1}}, or a list of choices, not {show(written)}. "
            "A fixed value goes under params."
        )
    if written.keys() & {"min", "max", "values", "value", "distribution"}:
        raise SpaceError(
            "this is how W&B writes an entry. Here a range is {low: 1e-4, high: 1, log: true}, with the "
            "values themselves as its ends, choices are a list, and a fixed value goes under params."
        )
    kind = Choice if "choices" in written else Range
    for key in written:
        if key in kind.model_fields:
            continue
        if key in Range.model_fields:
            raise SpaceError("belongs to a range, and cannot go with choices.", (key,))
        close = get_close_matches(str(key).lower(), [*Range.model_fields, "choices"], n=1)
        advice = f"Did you mean {close[0]}?" if close else "An entry has low, high, log, step, choices, when."
        if not close and isinstance(written[key], list | Mapping):
            advice += " A member of a group is searched by its dotted name, such as optimizer.lr."
        raise SpaceError(f"there is no such key. {advice}", (str(key),))
    return kind.model_validate(written)
