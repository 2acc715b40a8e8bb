"""The commands as Python functions.

Bad input raises InputError, and work that fails raises SweepError. Each function imports what it
needs when it is called, since torch, Ray and MLflow take seconds to load.

In a mapping, as a spec or as overrides, `method` may be a class, and `data.source` arrays or torch Datasets.
"""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from instaparam_core.errors import InputError
from instaparam_core.project import modules_below, users_modules
from search_spaces import preset_description, preset_names, preset_text
from sweep.commands.opening import (
    FreshSeedFlags,
    Size,
    StrPath,
    read,
    read_all,
    read_spec,
    require_at_least,
    resolve_comparison,
    resolve_either,
    resolve_sweep,
    sweeps_in,
)
from sweep.commands.slurm import requeued_when_stopped, submit_to_slurm
from sweep.display import notebook  # noqa: F401 - makes notebooks show outcomes as tables
from sweep.display.live import LiveView
from sweep.process.child import in_this_process
from sweep.process.signals import interruptible
from sweep.results import Confirmation, Results, Run, Status, status_of
from sweep.results.compared import Compared, Comparison, comparison_of
from sweep.results.sensitivity import Sensitivity
from sweep.spec import Overrides, did_you_mean
from sweep.spec.cells import specs_of
from sweep.store.directory import SweepDirectory
from sweep.store.folder import Folder
from sweep.user_code.notebook_code import name_in_this_process
from sweep.user_code.python_objects import with_names

if TYPE_CHECKING:
    from instaparam_core.training.trained import TrainedModel
    from sweep.commands.cache import Cache
    from sweep.commands.launch import Launch


def sweep(
    spec: StrPath | Mapping[str, Any],
    *,
    out: StrPath | None = None,
    budget: float | None = None,
    trials: int | None = None,
    overrides: Overrides = (),
    address: str | None = None,
    storage: str | None = None,
    tracking_uri: str | None = None,
    same_code: bool = False,
    quiet: bool = False,
) -> Status:
    """Starts, resumes or extends a sweep, and returns its trials.

    Args:
        spec: A spec file, a preset's name, a mapping, or a sweep directory to go on with.
        out: The sweep directory. By default, sweeps/<name>.
        budget: What the search may spend in all, in full runs, with what it has spent already.
        trials: Instead, how many in all, counting trial 0 (the spec's own `params`) and those already run.
        overrides: Changes to the spec: {"params.gamma": 0.5}, or ["params.gamma=0.5"].
        address: A running Ray cluster, as HOST:PORT or "auto", or "slurm" for the nodes of this Slurm job.
            By default, Ray is started here.
        storage: A folder that all nodes share, or s3://bucket/prefix, for checkpoints. By default, `out`.
        tracking_uri: An MLflow server. By default MLFLOW_TRACKING_URI, or else a database in `out`.
        same_code: Your last edit of the method changed no result. Otherwise, runs of the earlier code stay on
            view, but do not compete.
        quiet: Print only warnings.

    Example:
        >>> sweep("digits", out="first", trials=2, overrides=["data.samples_per_task=30"], quiet=True).name
        'digits'
    """
    view = LiveView(quiet=quiet)  # its clock starts now, but a refused spec gets its one message alone
    spec, overrides = with_names(spec, overrides)
    resolved, directory = resolve_sweep(spec, out, Size(budget, trials), overrides)
    with _launching(directory, view, address, storage, tracking_uri, same_code) as launch:
        from sweep.commands.search import run_sweep

        return status_of(run_sweep(resolved, directory, launch))


def compare(
    spec: StrPath | Mapping[str, Any],
    *,
    out: StrPath | None = None,
    budget: float | None = None,
    trials: int | None = None,
    seeds: int | None = None,
    fresh_class_orders: bool = False,
    overrides: Overrides = (),
    address: str | None = None,
    storage: str | None = None,
    tracking_uri: str | None = None,
    same_code: bool = False,
    quiet: bool = False,
) -> Comparison:
    """Tunes every method in every setting on one budget, and tests each winner on the same fresh seeds.

    Run again, it trains only what is new. A method that fails has an `error`, and the others go on.

    Args:
        spec: A file or a mapping with `methods`, a preset's name, or a comparison's directory to go on with.
        out: The comparison's directory. By default, sweeps/<name>.
        budget: That of each method in each setting, in full runs.
        trials: Instead, how many trials each has.
        seeds: How many fresh seeds each winner gets. At least 2.
        fresh_class_orders: Give each of those a class order of its own, the same for all methods.
        overrides: Changes to the spec. One of a parameter goes to each method that has it.
        address, storage, tracking_uri, same_code, quiet: As for `sweep`.

    Example:
        >>> spec = {"data": {"source": "digits"}, "methods": ["finetune", "slda"]}
        >>> [cell.state for cell in compare(spec, out="table", trials=2, seeds=2, quiet=True).cells]
        ['complete', 'complete']
    """
    view = LiveView(quiet=quiet)
    spec, overrides = with_names(spec, overrides)
    resolved, directory = resolve_comparison(
        spec, out, Size(budget, trials), FreshSeedFlags(seeds, fresh_class_orders), overrides
    )
    with _launching(directory, view, address, storage, tracking_uri, same_code) as launch:
        from sweep.commands.compare import run_comparison

        return comparison_of(run_comparison(resolved, directory, launch))


def submit(
    spec: StrPath | Mapping[str, Any],
    *,
    address: str | None = None,
    out: StrPath,
    slurm: bool = False,
    sbatch: Sequence[str] = (),
    budget: float | None = None,
    trials: int | None = None,
    seeds: int | None = None,
    fresh_class_orders: bool = False,
    overrides: Overrides = (),
    storage: str | None = None,
    tracking_uri: str | None = None,
    same_code: bool = False,
) -> str:
    """Has a Ray cluster's head or Slurm run a sweep or a comparison. Returns the job's id.

    Args:
        address: The URL of a Ray cluster's dashboard.
        out: The directory: on that cluster's head, or where Slurm's nodes see it.
        slurm: Submit it with sbatch instead.
        sbatch: Options for sbatch, such as ["--time=4:00:00", "--cpus-per-task=8"].
        seeds, fresh_class_orders: As for `compare`.
        spec, budget, trials, overrides, storage, tracking_uri, same_code: As for `sweep`. Data and storage
            are on the cluster.

    Example:
        >>> submit("cifar10", address="http://127.0.0.1:8265", out="/mnt/sweeps/cifar10")  # doctest: +SKIP
        >>> submit("cifar10", slurm=True, out="sweeps/cifar10", sbatch=["--nodes=2"])  # doctest: +SKIP
    """
    if slurm == (address is not None):
        raise InputError("Give either --address, with the URL of a Ray cluster's dashboard, or --slurm.")
    spec, overrides = with_names(spec, overrides)
    # A Ray cluster's `out` is on its head, where a folder of this machine must not be taken for it.
    place, testing = out if slurm else None, FreshSeedFlags(seeds, fresh_class_orders)
    found = resolve_either(spec, place, Size(budget, trials), testing, overrides)
    if address is None:
        options = shlex.split(sbatch) if isinstance(sbatch, str) else sbatch
        with interruptible(), LiveView() as view:
            return submit_to_slurm(found, storage, tracking_uri, options, view, same_code=same_code)
    if sbatch:
        raise InputError(f"{sbatch[0]}: there is no such option without --slurm.")
    from sweep.cluster.submitting import submit_job
    from sweep.commands.checking import code_to_submit

    codes = [code_to_submit(each, LiveView().warn) for each in specs_of(found[0])]
    return submit_job(found[0], codes, address, os.fspath(out), storage, tracking_uri, same_code=same_code)


def train(spec: StrPath | Mapping[str, Any], *, overrides: Overrides = (), quiet: bool = False) -> Run:
    """One full run, in this process. Returns its validation and test scores, and its cost.

    Args:
        spec: A spec file, a preset's name or a mapping. Its space is ignored.
        overrides: Changes to the spec: {"params.gamma": 0.5}, or ["params.gamma=0.5"].
        quiet: Print no progress.

    Example:
        >>> train("digits", overrides={"data.tasks": 2}, quiet=True).test.average_accuracy > 0.9
        True
    """
    callers = modules_below(users_modules())
    with in_this_process():
        resolved = read_spec(*with_names(spec, overrides, name_in_this_process), searching=False)
        from sweep.commands.train import train_once

        return train_once(resolved, callers, quiet=quiet)


def check(method: type | StrPath | Mapping[str, Any], *, overrides: Overrides = ()) -> None:
    """Tries on a few batches what a sweep will do to a method, and raises SweepError if anything is wrong.

    Args:
        method: A subclass of `Learner`, which is tried on `digits`, or a spec that names one.
        overrides: Changes to that spec, such as {"protocol.setting": "class_incremental"}.

    Example:
        >>> check("digits", overrides={"method": "replay"})
    """
    spec = {"data": {"source": "digits"}, "method": method} if isinstance(method, type) else method
    resolved = read_spec(*with_names(spec, overrides), searching=False)
    from sweep.commands.checking import check_alone

    check_alone(resolved, LiveView().warn)


def status(directory: StrPath, *, confirmation: int | None = None) -> Status | Comparison:
    """A sweep's trials so far, or a comparison's table, also while it runs.

    Args:
        directory: The directory of a sweep or a comparison.
        confirmation: Which of a sweep's confirmations to use. By default, the latest.

    Example:
        >>> status("first").dataframe()["state"].tolist()
        ['complete', 'complete']
    """
    found = read(directory, confirmation)
    return comparison_of(found) if isinstance(found, Compared) else status_of(found)


def export(
    directory: StrPath,
    out: StrPath | None = None,
    *,
    top: int | None = None,
    format: str | None = None,
    spread: str | None = None,
    overrides: Overrides = (),
    confirmation: int | None = None,
) -> str | list[Path]:
    """Returns the text of an export or, with `out`, the files written.

    By default it is a sweep's winner as a spec, or a comparison's tables in Markdown.

    Args:
        directory, confirmation: As for `status`.
        out: The file to write. Its suffix chooses the format.
        top: Export this many leaders: a file each for specs and weights, a row each for a table.
        format: "yaml" or "json" (a spec), "csv", "markdown" or "latex" (tables), "pdf" or "svg" (plots),
            or "weights".
        spread: What follows a mean in a table: "ci", its 95% interval, which is the default, or "std", the
            standard deviation over the seeds.
        overrides: Changes to `data.source`, `data.path` or `resources`, for another machine.

    Example:
        >>> [path.name for path in export("first", "winner.pt")]
        ['winner.pt']
    """
    from sweep.commands.export import run_export

    require_at_least(1, top=top)
    found, path = read(directory, confirmation), None if out is None else Path(out).expanduser()
    return run_export(found, path, top, format, spread, with_names("", overrides)[1], LiveView().warn)


def confirm(
    directory: StrPath,
    *,
    top: int = 3,
    seeds: int = 5,
    fresh_class_orders: bool = False,
    vary: str | Sequence[str] = (),
    overrides: Overrides = (),
    address: str | None = None,
    storage: str | None = None,
    tracking_uri: str | None = None,
    same_code: bool = False,
    quiet: bool = False,
) -> Confirmation | Sensitivity:
    """Runs the leaders and trial 0 on fresh seeds, chooses on validation, and reports on test data.

    Args:
        directory: A sweep directory. Runs that it already has are reused.
        top: How many leaders to run, besides trial 0, which is where the search started.
        seeds: How many fresh seeds each gets. At least 2.
        fresh_class_orders: Also give each seed a class order, the same for all trials.
        vary: Instead, run the winner across the range of each of these parameters, one at a time.
        overrides: Changes to `data`, `protocol`, `objective`, `resources` or the limits on runs in `search`.
        address, storage, tracking_uri, same_code, quiet: As for `sweep`.

    Example:
        >>> print(confirm("first", top=1, seeds=2, quiet=True).verdict)
        Trial ... wins on validation, over 2 fresh seeds. ...
    """
    require_at_least(1, top=top)
    require_at_least(2, seeds=seeds)
    opened, (_, overrides) = SweepDirectory.open(directory), with_names("", overrides)
    with _launching(opened, LiveView(quiet=quiet), address, storage, tracking_uri, same_code) as launch:
        from sweep.commands.confirm import Confirming

        confirming = Confirming(opened, launch, seeds, fresh_class_orders, overrides)
        return (
            confirming.varied([vary] if isinstance(vary, str) else vary) if vary else confirming.leaders(top)
        )


def report(*directories: StrPath, out: StrPath | None = None, confirmation: int | None = None) -> Path:
    """Writes one HTML file, and returns its path.

    Args:
        directories: A comparison's directory, or sweep directories. Several are also compared.
        confirmation: As for `status`.
        out: The file. By default report.html: in the sweep's directory or, for several, in the current one.

    Example:
        >>> print(report("first"))
        first/report.html
    """
    from sweep.commands.report import write_report

    return write_report(read_all(directories, confirmation), None if out is None else Path(out).expanduser())


def ui(*directories: StrPath, port: int | None = None) -> None:
    """Prints the address of an MLflow UI on loopback, and serves it until it is interrupted.

    Args:
        directories: The sweeps or comparisons to show.
        port: By default 5000, or a free one.

    Example:
        >>> ui("first", "second", port=5001)  # doctest: +SKIP
    """
    found = read_all(directories)
    with interruptible():
        from sweep.tracking.server import serve

        serve(sweeps_in(found), port, home=found[0].directory if len(found) == 1 else None)


def sync(directory: StrPath, *, tracking_uri: str | None = None) -> None:
    """Brings MLflow into line with a directory, from nothing if need be.

    Args:
        directory: The directory of a sweep or a comparison.
        tracking_uri: An MLflow server. By default MLFLOW_TRACKING_URI, or else the directory's database.

    Example:
        >>> sync("first")
    """
    found = read(directory)
    with found.directory.locked(), LiveView() as view:
        view.step("Bringing MLflow up to date")
        from sweep.tracking.background import mirror_now
        from sweep.tracking.following import cell_labels
        from sweep.tracking.packages import require_packages
        from sweep.tracking.store import Store

        store = Store.chosen(found.directory, tracking_uri)
        sweeps = [Results.of(results.directory, live=False) for results in sweeps_in([found])]
        require_packages(store, sweeps[0].spec.experiment or sweeps[0].spec.name)
        labels = cell_labels(found.record.name, sweeps, store) if isinstance(found, Compared) else {}
        mirror_now(store, sweeps, view.detail, labels, view.warn)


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


def cache(*, clear: bool | Sequence[str] = False) -> "Cache":
    """Lists the decoded data and the encoded features that are kept on disk, or clears them.

    Args:
        clear: True for all, or the names of some. What a process is using stays.

    Example:
        >>> cache().folder.name
        'instaparam'
    """
    from sweep.commands.cache import cache_after

    return cache_after(clear)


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


@contextmanager
def _launching(
    directory: Folder,
    view: LiveView,
    address: str | None,
    storage: str | None,
    tracking_uri: str | None,
    same_code: bool,
) -> Iterator["Launch"]:
    """The view is on, and a signal stops the work in order, from before the heavy libraries are imported."""
    with requeued_when_stopped(address, directory), interruptible(), view:
        from sweep.commands.launch import Launch

        yield Launch(
            address=address, storage=storage, tracking_uri=tracking_uri, same_code=same_code, view=view
        )
