"""Finds the sweep behind each cell of a comparison, among those stored or as a new one. It writes nothing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from instaparam_core.data.dataset import Dataset
from instaparam_core.errors import InputError
from instaparam_core.scenarios.stream import TaskStream
from sweep.commands.launch import Launch
from sweep.runner.training import stream_of
from sweep.spec import Spec
from sweep.spec.comparison import CellSpec, ComparisonSpec
from sweep.store.comparison import CellRecord, ComparisonDirectory, ComparisonRecord
from sweep.store.directory import SweepDirectory
from sweep.store.resuming import is_same_search


@dataclass(frozen=True)
class CellSweep:
    spec: Spec
    directory: SweepDirectory
    dataset: Dataset
    stream: TaskStream
    """What its trials see, which is without the test images."""


def planned(
    comparison: ComparisonSpec, directory: ComparisonDirectory, launch: Launch
) -> tuple[ComparisonRecord, list[CellSweep]]:
    """The manifest to store, and the sweeps, of which cells with the same spec share one."""
    launch.check(comparison.cells[0].spec, directory)
    directory.require_room()
    stored = [(sweep, sweep.read_spec(), sweep.read_manifest()) for sweep in directory.stored_sweeps()]
    datasets: dict[Any, tuple[Dataset, str]] = {}
    sweeps: dict[str, CellSweep] = {}
    records = []
    for cell in comparison.cells:
        data = cell.spec.data
        if (key := (data.source, data.path, data.image_size)) not in datasets:
            dataset = launch.dataset(data)
            datasets[key] = dataset, dataset.fingerprint()
        dataset, fingerprint = datasets[key]
        name = next((name for name, sweep in sweeps.items() if _twins(sweep.spec, cell.spec)), None)
        if name is None:
            same_data = [
                (sweep, spec) for sweep, spec, made in stored if made.data_fingerprint == fingerprint
            ]
            found = _stored_sweep(cell, same_data, sweeps)
            spec = cell.spec.changed(name=_name(cell, comparison.cells))
            place = found or directory.new_sweep(spec.name, sweeps)
            name = place.as_given.name
            sweeps[name] = CellSweep(spec, place, dataset, stream_of(spec.run(), dataset.without_test()))
        records.append(CellRecord(method=cell.method, setting=cell.setting, sweep=name, fixed=cell.fixed))
    record = ComparisonRecord(
        name=comparison.name, seeds=comparison.seeds, settings=comparison.settings, cells=records
    )
    return record, list(sweeps.values())


def _twins(first: Spec, second: Spec) -> bool:
    return first.changed(name=second.name) == second


def _name(cell: CellSpec, cells: Sequence[CellSpec]) -> str:
    """A method that no setting changes goes by its own label."""
    row = [other for other in cells if other.method == cell.method]
    return replace(cell, setting=None).name if all(_twins(c.spec, cell.spec) for c in row) else cell.name


def _stored_sweep(
    cell: CellSpec, stored: Sequence[tuple[SweepDirectory, Spec]], taken: Mapping[str, object]
) -> SweepDirectory | None:
    """It goes by what a sweep searches, so a cell keeps its runs when it is renamed or moved."""
    free = [(sweep, spec) for sweep, spec in stored if sweep.as_given.name not in taken]
    same = [(sweep, spec) for sweep, spec in free if is_same_search(spec, cell.spec)]
    same.sort(key=lambda found: found[1].search != cell.spec.search)  # settings may differ in budget alone
    for sweep, spec in same[:1]:
        before, now = spec.search, cell.spec.search
        shrunk = (now.cpu_budget_seconds or math.inf) < (before.cpu_budget_seconds or math.inf)
        if (trials := len(sweep.read_trials())) > now.trials or (shrunk and trials):
            budget = (
                f"cpu_budget_seconds: {before.cpu_budget_seconds:g}"
                if before.cpu_budget_seconds
                else f"trials: {before.trials}"
            )
            raise InputError(
                f"search: {sweep.as_given} was tuned with {budget}, so a smaller budget would not be "
                "the same for all. Keep that or raise it, or give --out a new folder."
            )
        return sweep
    return None
