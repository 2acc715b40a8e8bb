"""A method that is a program of its own: its command, and the placeholders in that."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any, ClassVar

from pydantic import Field, TypeAdapter, field_validator

from instaparam_core.config import MAX_TASKS, Config
from instaparam_core.measurements import Split

RESULT_VARIABLE = "INSTAPARAM_RESULT"
PARTS = 1000
"""Without `data`, a task's length is unknown. A short run is then so many thousandths of it."""
OURS = ("split", "seed", "fraction", "class_order", "class_order_seed", "run_dir")
"""The placeholders that are not parameters."""
_PLACEHOLDER = re.compile(r"\{(?P<dashes>-{0,2})(?P<name>[^\W\d]\w*(?:[./@-]\w+)*)\}")
"""{name}, or {--name} for a flag. A name may be one of Hydra's, as in {optimizer.lr} and {model/head}."""
_FLAG = TypeAdapter(bool)
_OF_A_SHELL = re.compile(r"[|&;]{1,2}|[\d&]?[<>]{1,2}(&\d)?")
_NEEDED = {
    "split": "is validation or test. A search must never see test data",
    "seed": "differs between the runs that a mean is taken over",
}


class Script(Config):
    """A program that trains by itself, and writes its accuracy matrix where INSTAPARAM_RESULT says."""

    command: str
    """With a {placeholder} for each parameter, and {split} and {seed}. No shell reads it."""
    splits: dict[Split, str | int | float] | None = None
    """What {split} becomes, for a script that has other words than validation and test."""
    folder: str = "."
    """Where it runs. By default, in the spec's folder."""
    tasks: int | None = Field(None, ge=1, le=MAX_TASKS)
    """The rows of its matrix. null: `data.tasks` or, without `data`, as many as the first run writes."""
    seed_orders_classes: bool = False
    """Says that {seed} also draws its class order, so that it needs no placeholder for fresh ones."""
    idle_seconds: float | None = Field(600, gt=0)
    """It has hung if it neither prints nor computes for so long. null: never."""

    def __str__(self) -> str:
        """Its file's name, as a label."""
        names = [PurePath(word).name for word in self.words]
        module = names[names.index("-m") + 1 :][:1] if "-m" in names else []
        return next(iter([name for name in names if name.endswith((".py", ".sh"))] + module + names))

    @property
    def identity(self) -> str:
        """All of it that a result depends on, besides its code."""
        return f"{self.command} {json.dumps(self.splits, sort_keys=True)}" if self.splits else self.command

    reads_our_stream: ClassVar[bool] = False
    gives_predictions: ClassVar[bool] = False
    gives_weights: ClassVar[bool] = False

    @property
    def gives_short_runs(self) -> bool:
        return "fraction" in self.placeholders

    @property
    def words(self) -> list[str]:
        return [os.path.expanduser(word) for word in shlex.split(self.command)]  # noqa: PTH111 - never raises

    @property
    def placeholders(self) -> list[str]:
        """Their names, which for a flag is the one that argparse gives it."""
        found = _PLACEHOLDER.findall(self.command)
        return list(dict.fromkeys(destination(name) if dashes else name for dashes, name in found))

    @property
    def flags(self) -> set[str]:
        """The placeholders that stand for a flag without a value."""
        return {destination(name) for dashes, name in _PLACEHOLDER.findall(self.command) if dashes}

    def parameters(self, written: Iterable[str]) -> list[str]:
        """The names of its parameters, with hyphens or underscores as in those that a spec has written."""
        own = {destination(name): name for name in self.placeholders if name not in OURS}
        return list(
            (own | {destination(name): name for name in written if destination(name) in own}).values()
        )

    @property
    def draws_its_class_order(self) -> bool:
        by_a_seed = self.seed_orders_classes or "class_order_seed" in self.placeholders
        return by_a_seed and "class_order" not in self.placeholders

    def arguments(self, values: Mapping[str, Any]) -> list[str]:
        """A value stays inside its word, whatever it holds. One that is not text is written as in JSON."""
        named = {destination(name): value for name, value in values.items()}

        def filled(found: re.Match[str]) -> str:
            value = named[destination(found["name"])]
            if found["dashes"]:
                return found["dashes"] + found["name"] if _FLAG.validate_python(value) else ""
            return value if isinstance(value, str) else json.dumps(value)

        def is_a_flag_that_is_off(word: str) -> bool:
            return bool((found := _PLACEHOLDER.fullmatch(word)) and found["dashes"] and not filled(found))

        return [_PLACEHOLDER.sub(filled, word) for word in self.words if not is_a_flag_that_is_off(word)]

    @field_validator("splits")
    @classmethod
    def _tells_them_apart(cls, splits: dict[Split, Any] | None) -> dict[Split, Any] | None:
        if splits is not None and len(set(map(str, splits.values()))) != 2:
            raise ValueError("needs two different values, as in {validation: val, test: test}")
        return splits

    @field_validator("command")
    @classmethod
    def _runs_without_a_shell(cls, command: str) -> str:
        command = command.replace("\\\n", " ").strip()
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise ValueError(f"cannot be split into words: {str(error).lower()}") from None
        for word in words:
            if _OF_A_SHELL.fullmatch(word) or re.search(r"\$[A-Za-z_{(]|\0", word):
                raise ValueError(f"no shell reads it, so {word!r} would not work. Put that into a file of sh")
        if words and re.match(r"\w+=", words[0]):
            raise ValueError(f"no shell reads it. To set a variable, begin with: env {words[0]}")
        for dashes, name in _PLACEHOLDER.findall(command):
            if (own := destination(name)) in OURS and dashes + name != own:
                raise ValueError(f"{{{dashes}{name}}} is no parameter. Write {{{own}}}, which is a value")
        for name, meaning in _NEEDED.items():
            if f"{{{name}}}" not in command:
                raise ValueError(f"must give the script {{{name}}}, which {meaning}")
        return command


def destination(name: str) -> str:
    """As argparse has it, `weight-decay` and `weight_decay` are one parameter."""
    return name.replace("-", "_")
