"""A trial as a spec that `train` runs, with a note of where it came from."""

import json
import sys
from pathlib import Path
from typing import Any

import yaml

from sweep.errors import SweepError
from sweep.results import Results
from sweep.spec import Spec, dump_spec, load_spec, spec_document
from sweep.spec.overrides import Overrides, require_only

_FIGURES = {"average_accuracy", "average_forgetting"}


def leaders(results: Results, top: int) -> list[int]:
    """The winner first. The trials that `confirm` ran keep its order, and come before the others."""
    if results.winner is None:
        raise SweepError(f"There is no best trial. {results.why_no_winner()}")
    contenders = results.confirmation.contenders if results.confirmation else []
    confirmed = [c.trial for c in contenders if all(run.validation for run in c.runs)]
    return list(dict.fromkeys([*confirmed, *results.standings.order]))[:top]


def exported_spec(results: Results, number: int, overrides: Overrides = ()) -> Spec:
    """After `confirm`, the data and protocol are those that it ran on."""
    spec = results.spec
    if results.confirmation:
        spec = Spec.model_validate(results.confirmation.spec).model_copy(
            update={"method_folder": spec.method_folder}
        )
    protocol = spec.protocol.model_copy(update={"tune_tasks": None})
    spec = results.run_spec(results.trials[number], spec.model_copy(update={"protocol": protocol}))
    if not overrides:
        return spec
    require_only(overrides, ("data.source", "data.path", "resources"), "export")
    # Without the method, whose parameters cannot be set here and which may not be importable.
    moved = load_spec(spec.model_dump(include={"data", "resources"}), overrides, searching=False)
    return spec.model_copy(update={"data": moved.data, "resources": moved.resources})


def origin(results: Results, number: int) -> dict[str, Any]:
    trial = results.trials[number]
    found: dict[str, Any] = {"sweep": results.spec.name, "sweep_id": results.manifest.id, "trial": number}
    if number in results.complete:
        found["validation"] = trial.scores.model_dump(include=_FIGURES) | {"tasks": results.task_count}
    found["eligible"] = number in results.standings.eligible
    if results.confirmation:
        from sweep.confirmation.estimates import summarise  # SciPy is slow to import

        confirmation = summarise(results.confirmation)
        for confirmed in confirmation.trials:
            if confirmed.number == number and confirmed.test:
                found["confirmed"] = {"seeds": confirmation.seeds, "test": confirmed.test.model_dump()}
    return found | {"data_fingerprint": results.manifest.data_fingerprint, "versions": trial.versions}


def spec_text(results: Results, number: int, folder: Path | None = None, overrides: Overrides = ()) -> str:
    """YAML, for a file in `folder` if that is known."""
    note = yaml.safe_dump(
        origin(results, number),
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
        width=sys.maxsize,
    )
    lines = ["Run it with: instaparam train FILE", *note.splitlines()]
    body = dump_spec(_portable(exported_spec(results, number, overrides), folder), searching=False)
    return "".join(f"# {line}\n" for line in lines) + body


def spec_json(results: Results, number: int, folder: Path | None = None, overrides: Overrides = ()) -> str:
    document = spec_document(_portable(exported_spec(results, number, overrides), folder), searching=False)
    return json.dumps({"origin": origin(results, number)} | document, indent=2, ensure_ascii=False) + "\n"


def _portable(spec: Spec, folder: Path | None) -> Spec:
    """Data below the file's folder or the home folder is named from there, to suit another machine."""
    if spec.data.path is None:
        return spec
    path = Path(spec.data.path)
    if folder is not None and path.is_relative_to(folder):
        written = f"./{path.relative_to(folder).as_posix()}"
    elif path.is_relative_to(Path.home()):
        written = f"~/{path.relative_to(Path.home()).as_posix()}"
    else:
        return spec
    return spec.model_copy(update={"data": spec.data.model_copy(update={"path": written})})
