"""The YAML files that come with the package: whole specs (presets), and each method's default space."""

from importlib.resources import files
from typing import Any

import yaml


def preset_names() -> list[str]:
    """The presets' names, sorted."""
    return _names("presets")


def preset_text(name: str) -> str:
    """A preset's file, comments included. Raises KeyError if there is no such preset."""
    return _text("presets", name)


def preset_description(name: str) -> str:
    """What a preset is for, in one line: the comment that its file opens with."""
    return preset_text(name).partition("\n")[0].removeprefix("# ")


def default_space(method: str) -> dict[str, Any]:
    """A built-in method's space, as a spec would write it. Raises KeyError for any other method."""
    space: dict[str, Any] = yaml.safe_load(_text("defaults", method))
    return space


def _names(folder: str) -> list[str]:
    names = (file.name for file in (files("search_spaces") / folder).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def _text(folder: str, name: str) -> str:
    if name not in _names(folder):
        raise KeyError(name)
    return (files("search_spaces") / folder / f"{name}.yaml").read_text(encoding="utf-8")
