"""From what a user wrote to a resolved Spec. The cheap checks come first: the method brings in torch."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from instaparam_core.errors import InputError
from instaparam_core.methods.params import NetworkParams
from search_spaces import Space, preset_names, preset_text
from sweep.spec.document import Document, Place, SpecError
from sweep.spec.fitting import settled_params, typed_entry, without_dead_entries
from sweep.spec.model import SECTIONS, Spec
from sweep.spec.overrides import Override, override_parameters, override_settings, parse_overrides
from sweep.spec.parameters import Parameters, spellings
from sweep.spec.reading import read_file, read_python, read_text
from sweep.spec.spelling import did_you_mean, respell
from sweep.spec.validation import explaining, validate_spec


def load_spec(
    source: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] | Mapping[str, Any] = (),
    *,
    searching: bool,
) -> Spec:
    """Reads a spec, checks it and fills in its defaults. Any fault is an InputError.

    Args:
        source: A file, a preset's name, or a mapping.
        overrides: Strings such as "params.gamma=0.5", or a mapping such as {"params.gamma": 0.5}.
        searching: Whether the spec is for a sweep. For a single run, the space comes out empty.
    """
    changes = [c for c in parse_overrides(overrides) if searching or c.path[0] != "space"]
    document, folder = _open(source)
    with document.pointing():
        override_settings(document, changes)
        if not searching:
            document.data.pop("space", None)
        spec = _check_structure(document, changes, folder)
        if searching:
            _check_sweep_settings(spec, has_space="space" in document.data or _sets_space(changes))

        parameters = Parameters(spec.method, spec.method_folder)
        _spell_out_names(document, parameters)
        fixed_by_flag = override_parameters(document, changes, parameters)
        _spell_out_names(document, parameters)
        spec = _resolve(spec, document, parameters, fixed_by_flag)
        return _fit_search(spec, parameters) if searching else spec


def read_stored_spec(path: str | os.PathLike[str]) -> Spec:
    """Reads what `dump_spec` wrote, without importing the method."""
    document = read_file(Path(path))
    with document.pointing():
        spec = validate_spec(document.data)
        for key in ("method", "params", "resources"):
            if key not in document.data:
                raise SpecError((key,), "is missing, so the file is not a whole stored spec.")
        with explaining(("space",)):
            Space(spec.space, fixed=spec.params)
    return spec


def _open(source: str | os.PathLike[str] | Mapping[str, Any]) -> tuple[Document, Path]:
    """The spec as written, and the folder that its relative paths start at."""
    if isinstance(source, Mapping):
        document, name, folder = Document(read_python(source, (), Place(""))), "sweep", Path.cwd()
    # Unlike Path's methods, these answer False for a name that is too long or out of reach.
    elif os.path.exists(source) and not os.path.isdir(source):  # noqa: PTH110, PTH112
        path = Path(source)
        document, name, folder = read_file(path), path.stem, path.parent.resolve()
    else:
        name, folder = respell(os.fspath(source), preset_names()), Path.cwd()
        if name not in preset_names():
            advice = did_you_mean(name, preset_names(), otherwise="The presets are")
            raise InputError(f"{name}: there is no such file or preset. {advice}")
        document = read_text(preset_text(name), name)
    if document.data.get("name") is None:
        document.data["name"] = name
    return document, folder


def _check_structure(document: Document, changes: Sequence[Override], folder: Path) -> Spec:
    """The spec without its params and space, which are only checked for their form."""
    data = document.data
    for section in (*SECTIONS, "params", "space"):
        if data.get(section) is None:  # a heading whose lines are all commented out
            data.pop(section, None)
    # An entry that a flag replaces need not be right.
    replaced = {name for c in changes if c.names_a_parameter for name in spellings(c.path[1])}
    space = data.get("space", {})
    if isinstance(space, dict):
        space = {name: entry for name, entry in space.items() if replaced.isdisjoint(spellings(name))}
    spec = validate_spec(data | {"space": space})

    def start(*path: str) -> Path:
        return Path.cwd() if document.place(path).sets else folder

    path = spec.data.path
    if not path and spec.data.source in ("npz", "folder"):
        raise SpecError(("data", "source"), f"{spec.data.source} needs data.path, to say where the data is.")
    if path is not None and (not path or "\0" in path):
        raise SpecError(("data", "path"), "is not a path. Give one, or leave the key out.")
    if path and not path.startswith("~"):
        path = os.path.normpath(start("data", "path") / path)
    if spec.protocol.pretrain_epochs and spec.data.tasks < 2:
        raise SpecError(("protocol", "pretrain_epochs"), "takes up the only task. Raise data.tasks.")
    return spec.model_copy(
        update={"data": spec.data.model_copy(update={"path": path}), "method_folder": start("method")}
    )


def _sets_space(changes: Sequence[Override]) -> bool:
    return any(change.path[0] == "space" and change.value is not None for change in changes)


def _check_sweep_settings(spec: Spec, *, has_space: bool) -> None:
    if spec.data.validation == 0:
        raise SpecError(("data", "validation"), "a sweep scores its trials on held-out images. Try 0.1.")
    tune_tasks, tasks = spec.protocol.tune_tasks, spec.data.tasks
    if tune_tasks is not None and tune_tasks > tasks:
        raise SpecError(
            ("protocol", "tune_tasks"), f"must be at most data.tasks ({tasks}), not {tune_tasks}."
        )
    needed = 3 if spec.protocol.pretrain_epochs else 2
    if (tune_tasks or tasks) < needed:
        reason = ", and the pre-trained task is not scored" if spec.protocol.pretrain_epochs else ""
        raise SpecError(
            ("protocol", "tune_tasks") if tune_tasks else ("data", "tasks"),
            f"a sweep needs at least {needed}: forgetting takes two scored tasks{reason}.",
        )
    if not has_space:
        raise SpecError(
            ("method",),
            "a method of your own has no default space. Add one, such as "
            "space: {lr: {low: 1e-4, high: 1e-1, log: true}}.",
        )


def _spell_out_names(document: Document, parameters: Parameters) -> None:
    """Refuses unknown parameters, and renames γ to gamma."""

    def spell_out(names: Any, *path: str) -> None:
        for name in list(names) if isinstance(names, dict) else []:
            document.rename((*path, name), parameters.name((*path, name)))

    for section in ("params", "space"):
        spell_out(document.data.get(section), section)
    for name, entry in document.data.get("space", {}).items():
        if isinstance(entry, dict):
            spell_out(entry.get("when"), "space", name, "when")


def _resolve(spec: Spec, document: Document, parameters: Parameters, fixed_by_flag: set[str]) -> Spec:
    given = document.data.get("params", {})
    try:
        baseline = parameters.resolve(given)
    except SpecError as error:
        raise _with_advice(error, document, parameters) from error.__cause__
    if parameters.resolve(baseline) != baseline:
        raise SpecError(
            ("method",), "its Params change values that they have already validated, so no run would repeat."
        )
    written = document.data.get("space", {})
    entries = {name: typed_entry(name, entry, parameters) for name, entry in written.items()}
    entries = without_dead_entries(entries, baseline, fixed_by_flag)
    with explaining(("space",)):
        params = settled_params(Space(entries, fixed=baseline), given, parameters)
        Space(entries, fixed=params)  # a condition cannot rest on a default that was left open
    return spec.model_copy(update={"params": params, "space": entries})


def _with_advice(error: SpecError, document: Document, parameters: Parameters) -> SpecError:
    """Says what to do about a missing value, or one that was right until a flag changed another."""
    if len(error.path) != 2:
        return error
    name, given = error.path[1], document.data.get("params", {})
    if name not in given and name in document.data.get("space", {}) and parameters.fields[name].is_required():
        return SpecError(error.path, "has no default, so trial 0 needs a value for it here.")
    flag = document.place(("params", "model"))
    if name in given and flag.sets and not document.place(error.path).sets and error.problem.startswith(name):
        advice = f"{flag.label} keeps the spec's other params. Add --set params.{name}=null to drop this one."
        return SpecError(error.path, f"{error.problem} {advice}")
    return error


def _fit_search(spec: Spec, parameters: Parameters) -> Spec:
    if issubclass(parameters.model, NetworkParams) and not spec.protocol.pretrain_epochs:
        for name in spec.space:
            if name in ("pretrain_lr", "pretrain_batch_size"):
                raise SpecError(("space", name), "has no effect while protocol.pretrain_epochs is 0.")
    if spec.search.sampler != "grid":
        return spec
    with explaining(("space",)):
        points = len(spec.search_space.grid()) if spec.space else 0
    if "trials" in spec.search.model_fields_set:
        return spec
    return spec.model_copy(update={"search": spec.search.model_copy(update={"trials": points + 1})})
