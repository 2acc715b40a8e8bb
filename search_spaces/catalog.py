"""The presets: whole specs that come with the package."""

from importlib.resources import files

_FOLDER = files("search_spaces") / "presets"


def preset_names() -> list[str]:
    """The presets' names, sorted."""
    return sorted(f.name.removesuffix(".yaml") for f in _FOLDER.iterdir() if f.name.endswith(".yaml"))


def preset_text(name: str) -> str:
    """A preset's file, comments included. Raises KeyError if there is no such preset."""
    if name not in preset_names():
        raise KeyError(name)
    return (_FOLDER / f"{name}.yaml").read_text(encoding="utf-8")


def preset_description(name: str) -> str:
    """What a preset is for, in one line: the comment that its file opens with."""
    return preset_text(name).partition("\n")[0].removeprefix("# ")
