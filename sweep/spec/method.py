"""What is being tuned, as the rest of the code sees it.

A method is a Learner or a script. Code that depends on the difference asks the method what it can give,
and never for its type.
"""

from typing import Any, Protocol

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema


class Method(Protocol):
    """Its `str` is its label."""

    @property
    def identity(self) -> str:
        """All of it that a result depends on, besides its code."""

    @property
    def reads_our_stream(self) -> bool:
        """Whether we hand it its batches. Otherwise it loads, splits and orders its data by itself."""

    @property
    def gives_predictions(self) -> bool:
        """Whether we score its predictions after each task. Otherwise it reports a matrix when it ends."""

    @property
    def gives_weights(self) -> bool: ...

    @property
    def gives_short_runs(self) -> bool:
        """Whether it can train on a part of each task."""

    @property
    def draws_its_class_order(self) -> bool:
        """Whether it shuffles the classes by a seed, into an order that we do not know."""

    @property
    def tasks(self) -> int | None:
        """The number of its tasks, if the method states that and not the data."""


class LearnerName(str):
    """A method that our trainer runs: a built-in Learner's name, or a user's as `module:Class`."""

    reads_our_stream = gives_predictions = gives_weights = gives_short_runs = True
    draws_its_class_order = False
    tasks = None

    @property
    def identity(self) -> str:
        return str(self)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        """It is written as plain text, since YAML would tag a subclass of str."""
        as_text = core_schema.wrap_serializer_function_ser_schema(
            lambda name, serialize: str(serialize(name)), schema=core_schema.str_schema()
        )
        return core_schema.no_info_after_validator_function(cls, handler(str), serialization=as_text)
