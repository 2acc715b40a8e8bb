"""Lists the public surface, one fact a line. At a release: python -m tests.releases.surface > surface.txt

A later release may add facts, but must keep these. What a caller must supply is a single fact, so that a new
required argument changes it.
"""

import ast
import inspect
import json
from pathlib import Path

import typer

import instaparam_core
import sweep
from sweep.cli import app
from sweep.spec import load_spec
from tests.sweeps.spec.schema import json_schema

STORED = Path(__file__).parents[1] / "sweeps/store/format_1"
METHODS = ("instaparam", "finetune", "ewc", "replay")


def commands():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        called = f"instaparam {name}".strip()
        yield f"{called} requires {[option.opts[0] for option in command.params if option.required]}"
        for option in command.params:
            form = (option.nargs, option.multiple, getattr(option, "is_flag", False))
            yield from (
                f"{called} {flag} takes (count, repeats, is a switch) {form}, by default {option.default}"
                for flag in option.opts
            )


def spec_keys():
    schema = json_schema()
    for name, part in {"Spec": schema, **schema["$defs"]}.items():
        yield f"spec: {name} requires {part.get('required', [])}"
        for key, field in part["properties"].items():
            yield f"spec: {name} has {key}"
            for option in field.get("anyOf", [field]):
                yield from (f"spec: {name}.{key} may be {word}" for word in option.get("enum", []))
    for method in METHODS:
        params = load_spec({"data": {"source": "digits"}, "method": method}, searching=False).params
        yield from (f"spec: {method} has the parameter {name}" for name in params)
    yield from (f"spec: there is a preset {name}" for name in sweep.presets())


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    yield f"{name} requires {[p.name for p in parameters if p.default is p.empty]}"
    for place, p in enumerate(parameters):
        where = "by keyword" if p.kind is p.KEYWORD_ONLY else f"at {place}, {p.kind.description}"
        yield f"{name} takes {p.name} {where}" + (
            "" if p.default is p.empty else f", by default {p.default!r}"
        )


def members(name, kind):
    yield f"{name} must be given {sorted(getattr(kind, '__abstractmethods__', ()))}"
    yield from (f"{name} is a {base.__name__}" for base in kind.__bases__)
    for member in {**vars(kind), **inspect.get_annotations(kind)}:
        if member == "__init__" or not member.startswith("_"):
            yield f"{name} has {member}"
            if callable(found := getattr(kind, member, None)):
                yield from signature(f"{name}.{member}", found)


def python_names():
    for package in (sweep, instaparam_core):
        for name in package.__all__:
            found = getattr(package, name)
            yield from (members if inspect.isclass(found) else signature)(f"{package.__name__}.{name}", found)
    model, status = sweep.load_model(STORED / "winner.pt"), sweep.status(STORED / "sweep")
    yield from (f"a model has {name}" for name in vars(model) if not name.startswith("_"))
    yield from signature("a model's predict", model.predict)
    yield from signature("a status's study", status.study)
    yield from (f"a status's dataframe has {column}" for column in status.dataframe())


def keys(name, value):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{name}.{key}"
            yield from keys(f"{name}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from keys(f"{name}[]", inner)


def json_keys(copy):
    """`copy` is a copy of the stored sweep, whose confirmation needs no new run."""
    short = {"data.samples_per_task": 20, "data.tasks": 2, "protocol.evaluate_every": 1, "params.width": 4}
    for name, outcome in {
        "status": sweep.status(copy),
        "confirm": sweep.confirm(copy, top=1, seeds=2, quiet=True),
        "train": sweep.train("digits", overrides=short, quiet=True),
    }.items():
        yield from keys(f"JSON: {name}", json.loads(outcome.model_dump_json()))
    yield from keys("JSON: export", json.loads(sweep.export(copy, format="json")))
    columns = sweep.export(copy, format="csv").splitlines()[0].split(",")
    yield from (f"CSV: a trial has {column}" for column in columns)


def is_kept(fact, now):
    """What had to be supplied may become optional."""
    subject, requires, names = fact.partition(" requires ")
    if requires:
        asked = [line.removeprefix(subject + requires) for line in now if line.startswith(subject + requires)]
        return any({*ast.literal_eval(own)} <= {*ast.literal_eval(names)} for own in asked)
    return fact in now or any(line.startswith(f"{fact}, by default ") for line in now)


def surface(copy):
    return sorted({*commands(), *spec_keys(), *python_names(), *json_keys(copy)})


if __name__ == "__main__":
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory() as scratch:
        print(*surface(shutil.copytree(STORED / "sweep", Path(scratch, "sweep"))), sep="\n")
