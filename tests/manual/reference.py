"""Writes the manual's pages that come from the code. `make docs` runs it.

They are committed, so that they can be read in the repository, and a test fails when they are stale.
"""

import inspect
import json
import re
from collections import Counter
from pathlib import Path

import typer

from sweep.cli import app
from tests.sweeps.spec.schema import json_schema

DOCS = Path(__file__).parents[2] / "docs"

COMMANDS = """\
<!-- Generated from sweep/cli.py by `make docs`. -->
# Commands

`SPEC` is a [spec file](spec.md) or a preset's name, and `DIR` is the [directory](directory.md) of a sweep
or a comparison. [Exports and JSON](outputs.md) describes what the commands write, and their exit codes.
"""
SPEC_KEYS = """\
<!-- Generated from the spec's models by `make docs`. -->
# Spec keys

[The spec](spec.md) explains the search space and overrides, and [built-in methods](methods.md) lists what
`params` may hold. A key with no default here is optional, except for `data.source`.
"""


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def prose(text):
    """A docstring or a help text as Markdown, which would take `<name>` for a tag."""
    return re.sub(r"\S*<\w+>", r"`\g<0>`", inspect.cleandoc(text))


def option_row(option):
    value = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
    default = f" Default: {option.default}." if option.default else ""
    return f"`{option.opts[0]}{value}`", prose(option.help) + default + " Required." * option.required


def commands_page():
    commands = typer.main.get_command(app).commands
    options = {
        name: [option_row(each) for each in command.params if each.param_type_name == "option"]
        for name, command in commands.items()
    }
    uses = Counter(row for rows in options.values() for row in rows)
    shared = [row for row, count in uses.items() if count > 2]
    parts = [COMMANDS]
    for name, command in commands.items():
        arguments = [each.metavar for each in command.params if each.param_type_name == "argument"]
        parts += [f"## {name}\n", f"`instaparam {name} {' '.join(arguments)}`\n", f"{prose(command.help)}\n"]
        if own := [row for row in options[name] if row not in shared]:
            parts.append(table(["option", "meaning"], own))
        if others := [row[0] for row in options[name] if row in shared]:
            parts.append(f"[Shared options](#shared-options): {', '.join(others)}.\n")
    return "\n".join([*parts, "## Shared options\n", table(["option", "meaning"], shared)])


def key_row(key, field):
    default = field.get("default")
    shown = "" if default is None else f"`{default if isinstance(default, str) else json.dumps(default)}`"
    words = [f"`{word}`" for kind in field.get("anyOf", [field]) for word in kind.get("enum", [])]
    meaning = " ".join(prose(field["description"]).split())
    return f"`{key}`", shown, meaning + (f" Choices: {', '.join(words)}." if words else "")


def spec_keys_page():
    schema = json_schema()
    top, sections = [], []
    for key, field in schema["properties"].items():
        if "$ref" not in field:
            top.append(key_row(key, field))
            continue
        section = schema["$defs"][field["$ref"].rpartition("/")[2]]
        rows = [key_row(f"{key}.{name}", each) for name, each in section["properties"].items()]
        sections += [f"## {key}\n", f"{section['description']}\n", table(["key", "default", "meaning"], rows)]
    return "\n".join([SPEC_KEYS, table(["key", "default", "meaning"], top), *sections])


PAGES = {"reference/commands.md": commands_page, "reference/spec-keys.md": spec_keys_page}

if __name__ == "__main__":
    for page, text in PAGES.items():
        (DOCS / page).write_text(text(), encoding="utf-8")
