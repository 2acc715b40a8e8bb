"""A comparison at one moment: its cells, who is best in each setting, and what `compare` returns."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, PrivateAttr

from instaparam_core.metrics import COSTS
from sweep.results.estimates import confirmed_trials
from sweep.results.gaps import unbeaten
from sweep.results.outcomes import ConfirmedTrial, Estimates, Outcome
from sweep.results.quantities import CPU_TIME, METRICS, Quantity
from sweep.results.snapshot import Results
from sweep.results.trials import TrialResult
from sweep.store.comparison import CellRecord, ComparisonDirectory, ComparisonRecord
from sweep.store.migrate import comparison_record_of
from sweep.store.records import ConfirmationRecord, Contender

CellState = Literal["waiting", "running", "complete", "failed"]


@dataclass(frozen=True)
class Cell:
    record: CellRecord
    results: Results

    @cached_property
    def _tested(self) -> ConfirmationRecord | None:
        record = self.results.confirmations.get(self.record.confirmation or 0)
        return record if record and record.compared and record.test_fingerprint else None

    @property
    def contender(self) -> Contender | None:
        """The winner on fresh seeds, once it has been tested."""
        return self._tested.contenders[0] if self._tested else None

    @cached_property
    def confirmed(self) -> ConfirmedTrial | None:
        return confirmed_trials(self._tested)[0] if self._tested else None

    @property
    def test(self) -> Estimates | None:
        return self.confirmed.test if self.confirmed else None

    @property
    def winner(self) -> TrialResult | None:
        return self.results.trials[self.contender.trial] if self.contender else None

    @property
    def state(self) -> CellState:
        if self.record.error or self.test:
            return "failed" if self.record.error else "complete"
        begun = any(run.state != "waiting" for run in self.results.runs)
        return "running" if self.results.live and begun else "waiting"

    @property
    def is_upper_bound(self) -> bool:
        return any(trial.measurements.joint for trial in self.results.complete.values())

    def cost(self, name: str) -> float | None:
        """Of one run of the winner, as a mean over the fresh seeds. None if it is not known."""
        if self.contender is None or self.test is None:
            return None
        if any(name not in run.other_values for run in self.contender.runs):
            return None
        mean = fmean(run.other_values[name] for run in self.contender.runs)
        return mean if name == CPU_TIME.name else round(mean)


@dataclass(frozen=True)
class Compared:
    directory: ComparisonDirectory
    record: ComparisonRecord
    cells: list[Cell]
    live: bool

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        directory = ComparisonDirectory(path)
        record = comparison_record_of(directory)
        names = dict.fromkeys(cell.sweep for cell in record.cells)
        sweeps = {name: Results.read(directory.sweep(name).as_given) for name in names}
        return cls(
            directory, record, [Cell(cell, sweeps[cell.sweep]) for cell in record.cells], directory.in_use
        )

    @cached_property
    def by_sweep(self) -> list[list[Cell]]:
        """Cells that share a sweep are together."""
        groups: dict[str, list[Cell]] = {}
        for cell in self.cells:
            groups.setdefault(cell.record.sweep, []).append(cell)
        return list(groups.values())

    @property
    def sweeps(self) -> list[Results]:
        return [cells[0].results for cells in self.by_sweep]

    @property
    def settings(self) -> list[str | None]:
        return list(dict.fromkeys(cell.record.setting for cell in self.cells))

    @cached_property
    def shown(self) -> list[Quantity]:
        """The columns of the table, in each setting."""
        return list({q.name: q for results in self.sweeps for q in results.shown}.values())

    @cached_property
    def quantities(self) -> list[Quantity]:
        """Those, and then the other metrics that some cell has."""
        names = {quantity.name for quantity in self.shown}
        others = (q for q in METRICS if q.name not in names and any(q.of(cell.test) for cell in self.cells))
        return [*self.shown, *others]

    def is_best(self, cell: Cell, quantity: Quantity) -> bool:
        """Whether it is the best of its setting, or cannot be told from that."""
        return cell.record.method in self._unbeaten[cell.record.setting, quantity]

    @cached_property
    def _unbeaten(self) -> dict[tuple[str | None, Quantity], set[str]]:
        """An upper bound does not compete."""
        found: dict[tuple[str | None, Quantity], set[str]] = {}
        for setting in self.settings:
            column = [c for c in self.cells if c.record.setting == setting and not c.is_upper_bound]
            winners = {cell.record.method: cell.contender for cell in column if cell.contender}
            found |= {(setting, quantity): unbeaten(quantity, winners) for quantity in self.quantities}
        return found


class ComparedCell(BaseModel):
    """One method in one setting. What describes its winner is None until that has been tested."""

    model_config = ConfigDict(frozen=True)

    method: str
    setting: str | None
    state: CellState
    error: str | None
    directory: Path
    """An ordinary sweep directory."""
    params: dict[str, Any] | None
    test: Estimates | None
    validation: Estimates | None
    best_in: list[str]
    """The metrics in which it is the best of its setting, or cannot be told from the best. In
    forgetting and backward transfer, that also takes the best accuracy."""
    parameter_count: int | None
    stored_bytes: int | None
    cpu_seconds: float | None
    """These three are of one run of the winner."""
    trials: int
    search_cpu_seconds: float


class Comparison(Outcome):
    """The outcome of `compare`."""

    name: str
    directory: Path
    seeds: int
    cells: list[ComparedCell]

    _compared: Compared = PrivateAttr()


def comparison_of(compared: Compared) -> Comparison:
    cells = [
        ComparedCell(
            state=cell.state,
            directory=cell.results.directory.path,
            params=cell.winner.params if cell.winner else None,
            test=cell.test,
            validation=cell.confirmed.validation if cell.confirmed else None,
            best_in=[quantity.name for quantity in compared.quantities if compared.is_best(cell, quantity)],
            trials=len(cell.results.trials),
            search_cpu_seconds=cell.results.search_cpu_seconds,
            **{name: cell.cost(name) for name in COSTS},
            **cell.record.model_dump(include={"method", "setting", "error"}),
        )
        for cell in compared.cells
    ]
    record = compared.record
    found = Comparison(name=record.name, directory=compared.directory.path, seeds=record.seeds, cells=cells)
    found._compared = compared  # noqa: SLF001 - hidden only from the public API
    return found
