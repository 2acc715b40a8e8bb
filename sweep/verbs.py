"""The commands as Python functions.

Bad input raises InputError, and work that fails raises SweepError. Each function imports what it
needs when it is called, since torch, Ray and MLflow take seconds to load.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from instaparam_core.errors import InputError
from search_spaces import preset_description, preset_names, preset_text
from sweep.display.live import LiveView
from sweep.process.signals import interruptible
from sweep.results import Confirmation, Results, Run, Status, status_of
from sweep.spec import Overrides, Spec, did_you_mean, load_spec
from sweep.store.directory import SweepDirectory

if TYPE_CHECKING:
    from instaparam_core.training.trained import TrainedModel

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
    """Starts, resumes or extends a sweep, and returns its trials.

    Args:
        spec: A spec file, a preset's name, a mapping, or a sweep directory to go on with.
        out: The sweep directory. By default, sweeps/<name>.
        trials: How many in all, counting trial 0 (the spec's own `params`) and those already run.
        overrides: Changes to the spec: {"params.gamma": 0.5}, or ["params.gamma=0.5"].
        address: A running Ray cluster, as HOST:PORT or "auto". By default, Ray is started here.
        storage: A folder that all nodes share, or s3://bucket/prefix, for checkpoints. By default, `out`.
        tracking_uri: An MLflow server. By default MLFLOW_TRACKING_URI, or else a database in `out`.
        quiet: Print only warnings.

    Example:
        >>> sweep("digits", out="first", trials=2, overrides=["data.samples_per_task=30"], quiet=True).name
        'digits'
    """
    view = LiveView(quiet=quiet)  # its clock starts now, but a refused spec gets its one message alone
    resolved, directory = resolve_sweep(spec, out, trials, overrides)
    with interruptible(), view:
        from sweep.commands.launch import Launch
        from sweep.commands.search import run_sweep

        launch = Launch(address=address, storage=storage, tracking_uri=tracking_uri, view=view)
        return status_of(run_sweep(resolved, directory, launch))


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
    """Has a cluster's head run `sweep`, and returns the Ray job's id.

    Args:
        address: The URL of the cluster's dashboard.
        out: The sweep directory, on the head.
        spec, trials, overrides, storage, tracking_uri: As for `sweep`. Data and storage are on the cluster.

    Example:
        >>> submit("cifar10", address="http://127.0.0.1:8265", out="/mnt/sweeps/cifar10")  # doctest: +SKIP
    """
    resolved, _ = resolve_sweep(spec, None, trials, overrides)
    from sweep.cluster.submitting import submit_sweep

    return submit_sweep(resolved, address, os.fspath(out), storage, tracking_uri)


def train(spec: StrPath | Mapping[str, Any], *, overrides: Overrides = (), quiet: bool = False) -> Run:
    """One run on the whole stream, in this process. Returns its validation and test scores, and its cost.

    Args:
        spec: A spec file, a preset's name or a mapping. Its space is ignored.
        overrides: Changes to the spec: {"params.gamma": 0.5}, or ["params.gamma=0.5"].
        quiet: Print no progress.

    Example:
        >>> train("digits", overrides={"data.tasks": 2}, quiet=True).test.average_accuracy > 0.9
        True
    """
    resolved = load_spec(spec, overrides, searching=False)
    from sweep.commands.train import train_once

    return train_once(resolved.run().on_whole_stream(), quiet=quiet)


def status(directory: StrPath) -> Status:
    """The trials so far, also while the sweep runs.

    Args:
        directory: A sweep directory.

    Example:
        >>> status("first").dataframe()["state"].tolist()
        ['complete', 'complete']
    """
    return status_of(Results.read(directory))


def export(
    directory: StrPath,
    out: StrPath | None = None,
    *,
    top: int | None = None,
    format: str | None = None,
    overrides: Overrides = (),
) -> str | list[Path]:
    """Returns the text of an export or, with `out`, the files written. By default it is the winner's spec.

    Args:
        directory: A sweep directory.
        out: The file to write. Its suffix chooses the format.
        top: Export this many leaders: a file each for specs and weights, a row each for a table.
        format: "yaml" or "json" (a spec), "csv" (all trials), "markdown" or "latex" (a table), or "weights".
        overrides: Changes to `data.source`, `data.path` or `resources`, for another machine.

    Example:
        >>> [path.name for path in export("first", "winner.pt")]
        ['winner.pt']
    """
    from sweep.commands.export import export_files, export_text, export_warnings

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
    """Runs the leaders and trial 0 on fresh seeds, chooses on validation, and reports on test data.

    Args:
        directory: A sweep directory. Runs that it already has are reused.
        top: How many leaders to run, besides trial 0, which is where the search started.
        seeds: How many fresh seeds each gets. At least 2.
        fresh_class_orders: Also give each seed a class order, the same for all trials.
        overrides: Changes to `data`, `protocol`, `objective`, `resources` or `search.max_concurrent`.
        address, storage, tracking_uri, quiet: As for `sweep`.

    Example:
        >>> print(confirm("first", top=1, seeds=2, quiet=True).verdict)
        Trial ... wins on validation, over 2 fresh seeds. ...
    """
    _require_at_least(1, top=top)
    _require_at_least(2, seeds=seeds)
    opened = SweepDirectory.open(directory)
    with interruptible(), LiveView(quiet=quiet) as view:
        from sweep.commands.confirm import run_confirmation
        from sweep.commands.launch import Launch

        launch = Launch(address=address, storage=storage, tracking_uri=tracking_uri, view=view)
        return run_confirmation(
            opened, launch, top=top, seeds=seeds, fresh_class_orders=fresh_class_orders, overrides=overrides
        )


def report(*directories: StrPath, out: StrPath | None = None) -> Path:
    """Writes one HTML file, and returns its path.

    Args:
        directories: Sweep directories. Several are also compared.
        out: The file. By default report.html: in the sweep's directory or, for several, in the current one.

    Example:
        >>> print(report("first"))
        first/report.html
    """
    sweeps = _read_all(directories)
    default = sweeps[0].directory.as_given / "report.html" if len(sweeps) == 1 else Path("report.html")
    path = default if out is None else Path(out).expanduser()
    for results in sweeps:
        results.directory.require_writable_output(path)
    from sweep.reports.page import report_html
    from sweep.store.files import write_file

    write_file(path, report_html(sweeps))
    return path


def ui(*directories: StrPath, port: int | None = None) -> None:
    """Prints the address of an MLflow UI on loopback, and serves it until it is interrupted.

    Args:
        directories: The sweep directories to show.
        port: By default 5000, or a free one.

    Example:
        >>> ui("first", "second", port=5001)  # doctest: +SKIP
    """
    sweeps = _read_all(directories)
    with interruptible():
        from sweep.tracking.server import serve

        serve(sweeps, port)


def sync(directory: StrPath, *, tracking_uri: str | None = None) -> None:
    """Brings MLflow into line with a sweep directory, from nothing if need be.

    Args:
        directory: A sweep directory.
        tracking_uri: An MLflow server. By default MLFLOW_TRACKING_URI, or else the directory's database.

    Example:
        >>> sync("first")
    """
    opened = SweepDirectory.open(directory)
    with opened.locked(), LiveView() as view:
        view.step("Bringing MLflow up to date")
        from sweep.tracking.background import mirror_now
        from sweep.tracking.store import Store

        mirror_now(Store.chosen(opened, tracking_uri), Results.of(opened, live=False), view.detail)


def presets(name: str | None = None) -> dict[str, str] | str:
    """Each preset's description by its name, or the text of one.

    Args:
        name: The preset whose YAML to return.

    Example:
        >>> presets()["cifar10"]
        'Split CIFAR-10 in 5 tasks, with the compact model.'
    """
    if name is None:
        return {preset: preset_description(preset) for preset in preset_names()}
    if name not in preset_names():
        advice = did_you_mean(name, preset_names(), otherwise="The presets are")
        raise InputError(f"{name}: there is no such preset. {advice}")
    return preset_text(name)


def load_model(path: StrPath, *, device: str = "cpu") -> "TrainedModel":
    """Loads exported weights as a model with `predict(images, task)`, `tasks` and `learner`.

    Args:
        path: A file that `export` wrote. A method of your own is imported from beside it.
        device: A torch device, such as "cuda".

    Example:
        >>> load_model("winner.pt").tasks[1]
        ['2', '3']
    """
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
        resolved = resolved.changed(search=resolved.search.changed(trials=trials))
    if resolved.search.start_from:
        from sweep.commands.starting_points import with_starting_points

        resolved = with_starting_points(resolved)
    return resolved, SweepDirectory(Path("sweeps", resolved.name) if out is None else out)


def _read_all(directories: Sequence[StrPath]) -> list[Results]:
    if not directories:
        raise InputError("Give at least one sweep directory.")
    return list({results.directory.path: results for results in map(Results.read, directories)}.values())


def _require_at_least(least: int, **given: int | None) -> None:
    for name, count in given.items():
        if count is not None and (isinstance(count, bool) or not isinstance(count, int) or count < least):
            raise InputError(f"--{name} must be a whole number of at least {least}, not {count!r}.")
