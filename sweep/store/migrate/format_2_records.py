"""The records of format 2.

A trial and its run were one record, with a race's runs nested in it. The runs on fresh seeds lay apart.
"""

import hashlib
import json
from typing import Any

from pydantic import BaseModel

from instaparam_core.measurements import Measurements
from sweep.spec import Resources, Spec
from sweep.store.migrate import format_1
from sweep.store.records import State

_DATA_DEFAULTS = format_1.DATA_DEFAULTS | {
    "scenario": "split",
    "classes_per_task": None,
    "class_order": None,
    "degrees_per_task": None,
}
_PROTOCOL_DEFAULTS = {
    "batch_size": 10,
    "task_known": True,
    "pretrain_epochs": 0,
    "tune_tasks": None,
    "evaluate_every": None,
    "forward_transfer": False,
}


class OldRun(BaseModel):
    state: State = "waiting"
    params: dict[str, Any]
    resources: Resources
    first_scored_task: int
    measurements: Measurements = Measurements()
    error: str | None = None
    traceback: str | None = None
    output: str = ""
    uncopied: list[str] = []
    node: str | None = None
    versions: dict[str, str] = {}
    method_code: str = ""
    created_at: float
    row_times: list[float] = []
    ended_at: float | None = None


class RaceRun(OldRun):
    seed: int
    samples_per_task: int | None


class SeedRun(OldRun):
    trial: int
    seed: int
    class_order_seed: int | None


class OldTrial(OldRun):
    number: int
    space: str = ""
    runs: list[RaceRun] = []

    def all_runs(self, seed: int) -> list[RaceRun]:
        """Its own fields are a summary of its runs in a race, and else they are its one run."""
        if any((run.samples_per_task, run.seed) == (None, seed) for run in self.runs):
            return self.runs
        failed_alone = self.state == "failed" and not any(run.error for run in self.runs)
        if self.measurements.validation or (failed_alone if self.runs else self.versions):
            own = {name: getattr(self, name) for name in OldRun.model_fields}
            return [*self.runs, RaceRun(seed=seed, samples_per_task=None, **own)]
        return self.runs


def checkpoint_owner(spec: Spec, run: OldRun) -> str:
    """The digest that a checkpoint was stored with. It covers the keys that differed from their defaults."""
    data, protocol = (
        {key: value for key, default in defaults.items() if (value := getattr(section, key)) != default}
        for section, defaults in ((spec.data, _DATA_DEFAULTS), (spec.protocol, _PROTOCOL_DEFAULTS))
    )
    parts = [data, protocol, spec.method, spec.seed, spec.protocol.tune_tasks, run.method_code, run.params]
    parts += [run.resources.cpus, bool(run.resources.gpus)]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]
