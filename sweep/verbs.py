"""The commands as Python functions. docs/commands.md describes their arguments.

Bad input raises InputError, and work that fails raises SweepError. Each function imports what it
needs when it is called, since torch, Ray and MLflow take seconds to load.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from instaparam_core.errors import InputError
from search_spaces import preset_description, preset_names, preset_text
from sweep.outcomes import Confirmation, Run, Status
from sweep.results import Results
from sweep.runner.signals import interruptible
from sweep.spec import Spec, load_spec
from sweep.spec.overrides import Overrides
from sweep.spec.spelling import did_you_mean
from sweep.store.directory import SweepDirectory

if TYPE_CHECKING:
    from instaparam_core.trained import TrainedModel

StrPath = str | os.PathLike[str]


def sweep(
    spec: StrPath | Mapping[str, Any],
    *,
    out: StrPath | None = None,
    trials: int | None = None,
    overrides: Overrides = (),
    address: str | None = None,
    storage: str | None = None,
    tracking_uri: str | None = None,
    quiet: bool = False,
) -> Status:
    """Starts, resumes or extends a sweep. `spec` is a file, a preset, a mapping or a sweep directory."""
    resolved, directory = resolve_sweep(spec, out, trials, overrides)
    with interruptible():
        from sweep.launch import Launch
        from sweep.search.driver import run_sweep

        launch = Launch(address=address, storage=storage, tracking_uri=tracking_uri, quiet=quiet)
        return run_sweep(resolved, directory, launch).status()


def submit(
    spec: StrPath | Mapping[str, Any],
    *,
    address: str,
    out: StrPath,
    trials: int | None = None,
    overrides: Overrides = (),
    storage: str | None = None,
    tracking_uri: str | None = None,
) -> str:
    """Has a cluster's head run `sweep`, and returns the Ray job's id. `out` is a folder on the head."""
    resolved, _ = resolve_sweep(spec, None, trials, overrides)
    from sweep.cluster.submitting import submit_sweep

    return submit_sweep(
        resolved, address=address, out=os.fspath(out), storage=storage, tracking_uri=tracking_uri
    )


def train(spec: StrPath | Mapping[str, Any], *, overrides: Overrides = (), quiet: bool = False) -> Run:
    """One run on the whole stream, in this process. The spec's space is ignored."""
    resolved = load_spec(spec, overrides, searching=False)
    from sweep.training import train_once

    return train_once(resolved, quiet=quiet)


def status(directory: StrPath) -> Status:
    """The trials so far, also while the sweep runs."""
    return Results.read(directory).status()


def export(
    directory: StrPath,
    out: StrPath | None = None,
    *,
    top: int | None = None,
    format: str | None = None,
    overrides: Overrides = (),
) -> str | list[Path]:
    """Gives the text of an export or, with `out`, the files written. By default it is the winner's spec."""
    from sweep.display.live import LiveView
    from sweep.exports.formats import export_files, export_text, export_warnings

    _require_at_least(1, top=top)
    results = Results.read(directory)
    for warning in export_warnings(results):
        LiveView().warn(warning)
    if out is None:
        return export_text(results, top, format, overrides)
    return export_files(results, Path(out).expanduser(), top, format, overrides)


def confirm(
    directory: StrPath,
    *,
    top: int = 3,
    seeds: int = 5,
    fresh_class_orders: bool = False,
    overrides: Overrides = (),
    address: str | None = None,
    storage: str | None = None,
    tracking_uri: str | None = None,
    quiet: bool = False,
) -> Confirmation:
    """Runs the leaders and trial 0 on fresh seeds, chooses on validation, and reports on test data."""
    _require_at_least(1, top=top)
    _require_at_least(2, seeds=seeds)
    opened = SweepDirectory.open(directory)
    with interruptible():
        from sweep.confirmation.driver import run_confirmation
        from sweep.confirmation.estimates import summarise
        from sweep.launch import Launch

        launch = Launch(address=address, storage=storage, tracking_uri=tracking_uri, quiet=quiet)
        return summarise(
            run_confirmation(
                opened,
                launch,
                top=top,
                seeds=seeds,
                fresh_class_orders=fresh_class_orders,
                overrides=overrides,
            )
        )


def report(*directories: StrPath, out: StrPath | None = None) -> Path:
    """Writes one HTML file: by default report.html, in the sweep's directory or, for several, here."""
    sweeps = _read_all(directories)
    default = sweeps[0].directory.as_given / "report.html" if len(sweeps) == 1 else Path("report.html")
    path = default if out is None else Path(out).expanduser()
    for results in sweeps:
        results.directory.require_writable_output(path)
    from sweep.reports import report_html
    from sweep.store.files import write_file

    write_file(path, report_html(sweeps))
    return path


def ui(*directories: StrPath, port: int | None = None) -> None:
    """Serves the MLflow UI on these sweeps, on loopback, until it is interrupted."""
    sweeps = _read_all(directories)
    with interruptible():
        from sweep.tracking.server import serve

        serve(sweeps, port)


def sync(directory: StrPath, *, tracking_uri: str | None = None) -> None:
    """Brings MLflow into line with a sweep directory, from nothing if need be."""
    opened = SweepDirectory.open(directory)
    with opened.locked():
        from sweep.tracking.background import mirror_now
        from sweep.tracking.store import Store

        mirror_now(Store.chosen(opened, tracking_uri), Results.of(opened, live=False))


def presets(name: str | None = None) -> dict[str, str] | str:
    """Each preset's description by its name, or the text of one."""
    if name is None:
        return {preset: preset_description(preset) for preset in preset_names()}
    if name not in preset_names():
        advice = did_you_mean(name, preset_names(), otherwise="The presets are")
        raise InputError(f"{name}: there is no such preset. {advice}")
    return preset_text(name)


def load_model(path: StrPath, *, device: str = "cpu") -> "TrainedModel":
    """Loads the weights that `export` wrote. A method of your own is imported from beside the file."""
    from sweep.exports.weights import read_weights

    return read_weights(Path(path).expanduser(), device)


def resolve_sweep(
    spec: StrPath | Mapping[str, Any], out: StrPath | None, trials: int | None, overrides: Overrides
) -> tuple[Spec, SweepDirectory]:
    _require_at_least(1, trials=trials)
    if not isinstance(spec, Mapping) and os.path.isfile(Path(spec) / "sweep.json"):  # noqa: PTH113 - never raises
        spec, out = SweepDirectory.open(spec).spec_file, out or spec
    resolved = load_spec(spec, overrides, searching=True)
    if trials is not None:
        resolved = resolved.model_copy(
            update={"search": resolved.search.model_copy(update={"trials": trials})}
        )
    return resolved, SweepDirectory(Path("sweeps", resolved.name) if out is None else out)


def _read_all(directories: Sequence[StrPath]) -> list[Results]:
    if not directories:
        raise InputError("Give at least one sweep directory.")
    return list({results.directory.path: results for results in map(Results.read, directories)}.values())


def _require_at_least(least: int, **given: int | None) -> None:
    for name, count in given.items():
        if count is not None and (isinstance(count, bool) or not isinstance(count, int) or count < least):
            raise InputError(f"--{name} must be a whole number of at least {least}, not {count!r}.")
