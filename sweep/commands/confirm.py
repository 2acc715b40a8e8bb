"""Runs a sweep's leaders and trial 0 on fresh seeds, to see whether the winner holds."""

from dataclasses import replace

from instaparam_core.errors import InputError
from instaparam_core.metrics import needs_two_tasks
from sweep.commands.checking import checked_method
from sweep.commands.edits import edits_since
from sweep.commands.fresh_seeds import FreshRuns
from sweep.commands.launch import Launch
from sweep.commands.opening import read_spec
from sweep.display.live import LiveView
from sweep.messages import SweepError, counted
from sweep.results import Confirmation, Results, confirmation_of
from sweep.results.trials import TrialResult
from sweep.runner.jobs import Supplies
from sweep.runner.training import settled_by, stream_of
from sweep.schedule.lane import Lane, Listener
from sweep.schedule.ledger import Ledger
from sweep.schedule.schedule import Schedule
from sweep.search.fresh_seeds import FreshSeeds, fresh_requests
from sweep.spec import Overrides, Spec, require_only
from sweep.store.directory import SweepDirectory
from sweep.store.edits import SAME_CODE, have_changed
from sweep.store.migrate import upgrade
from sweep.store.records import RunRecord
from sweep.store.resuming import require_same_data
from sweep.tracking.background import BackgroundMirror


def run_confirmation(
    directory: SweepDirectory,
    launch: Launch,
    *,
    top: int,
    seeds: int,
    fresh_class_orders: bool,
    overrides: Overrides,
) -> Confirmation:
    spec, view = _overridden(directory, overrides), launch.view
    launch.check(spec, directory)
    with directory.locked():
        results = Results.of(directory)
        if not any(spec.objective.metric in trial.means for trial in results.complete.values()):
            lacking = f" with a value of {spec.objective.metric}" if results.complete else ""
            raise SweepError(f"No trial has completed{lacking}, so there is nothing to confirm.")
        if 0 not in results.trials:
            raise SweepError(
                f"The record of trial 0 is missing. To make it again: {directory.command('sweep')}"
            )
        dataset = launch.dataset(spec)
        require_same_data(directory, spec.data, dataset.fingerprint())
        spec = settled_by(dataset, spec)
        stream = stream_of(spec.run().on_whole_stream(), dataset.without_test())
        whole = spec.changed(space=results.spec.space, search=spec.search.changed(pruner="none"))
        method = checked_method(whole, stream, view.warn)
        method.enforce(view.warn, lambda _: False)
        if not launch.same_code and (edited := edits_since(results, method.code)):
            raise InputError(
                f"{have_changed(edited)} since the trials ran, so other code would be confirmed than was "
                f"tuned. Sweep again, or undo the edit. {SAME_CODE}"
            )

        upgrade(directory, dataset)
        directory.go_on_here()
        ledger = Ledger(replace(Results.of(directory), live=True), spec, dataset.fingerprint("test"))
        numbers = dict.fromkeys([*results.standings.order[:top], results.start])
        requests = fresh_requests(spec, numbers, seeds, class_orders=fresh_class_orders)
        fresh = FreshRuns(ledger, requests, dataset)
        checkpoints = launch.checkpoints(directory, ledger.results.manifest.shared_id)
        with launch.mirrored(directory, [directory]) as mirror:
            trials = ", ".join(map(str, numbers))
            view.say(f"Confirming trials {trials} on {seeds} fresh seeds{launch.hardware(spec)}")
            view.step("Starting")
            lane = Lane(ledger, FreshSeeds(requests), checkpoints)
            lane.listener = _Shown(fresh, view, mirror)
            launch.run(Schedule([lane]), [Supplies(spec, dataset, checkpoints, method.code)])
            outcome = fresh.conclude()
        results = Results.of(directory)
    if note := results.confirmation_note():
        view.warn(note)
    if all(contender.error for contender in outcome.contenders):
        first = outcome.contenders[0]
        cause = next(run.error for run in first.runs if run.error)
        raise SweepError(f"Every trial failed on some seed. Trial {first.trial}: {cause}")
    confirmation = confirmation_of(results)
    assert confirmation is not None
    return confirmation


class _Shown(Listener):
    def __init__(self, fresh: FreshRuns, view: LiveView, mirror: BackgroundMirror) -> None:
        self._fresh, self._view, self._mirror = fresh, view, mirror

    def changed(self, results: Results, trial: TrialResult, run: RunRecord | None) -> None:
        self._mirror.show(results)
        if run is None:
            return
        fresh = self._fresh
        self._view.update(f"{fresh.finished} of {counted(fresh.count, 'run')}", fresh.share_done)
        if run.finished:
            self._view.event(f"trial {trial.number}, seed {run.seed}: {run.error or run.state}")


def _overridden(directory: SweepDirectory, overrides: Overrides) -> Spec:
    require_only(
        overrides,
        (
            "data",
            "protocol",
            "objective",
            "resources",
            "search.max_concurrent",
            "search.trial_timeout_seconds",
        ),
        "confirm",
    )
    spec = read_spec(directory.spec_file, overrides, searching=False)
    metric = spec.objective.metric
    if not spec.data.validation:
        raise InputError("--set: confirm chooses on validation, so it needs that split.")
    if needs_two_tasks(metric) and spec.data.tasks <= spec.protocol.first_scored_task:
        raise InputError(f"--set: confirm chooses by {metric}, so it needs two tasks.")
    return spec
