"""The trainer as a Ray Tune trainable: one task a step."""

import os
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune

from sweep.runner.jobs import SweepInputs
from sweep.runner.machine import variables_without_gpus
from sweep.runner.worker import Worker


def scratch_on_this_node(drivers: Path) -> Path:
    return drivers if drivers.is_dir() else Path(ray.get_runtime_context().get_temp_dir())


def node_name() -> str:
    return str(ray.get_runtime_context().get_node_id())[:8]


class JobTrainable(tune.Trainable):
    """Jobs and progress travel as bytes, which Tune neither flattens nor rewrites."""

    def setup(self, config: dict[str, Any], sweep_inputs: list[SweepInputs], scratch: Path) -> None:  # type: ignore[override]
        os.environ.update(variables_without_gpus())  # Ray leaves them visible to a worker that asked for none
        # The data set's arrays are read-only views of the node's object store, which all its trials share.
        self._worker = Worker(sweep_inputs, scratch_on_this_node(scratch))
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._worker.begin(pickle.loads(new_config["job"]))
        return True

    def step(self) -> dict[str, Any]:
        progress = replace(self._worker.step(), node=node_name())
        return {"progress": pickle.dumps(progress)}

    def cleanup(self) -> None:
        self._worker.close()
