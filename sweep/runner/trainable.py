"""The one Ray Tune trainable. It runs a job of any method, on a CPU or on a share of a GPU."""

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


class JobTrainable(tune.Trainable):
    """A step lasts until the job's next report. Jobs and reports travel as bytes, which Tune leaves alone."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}])

    def setup(self, config: dict[str, Any], sweep_inputs: list[SweepInputs], scratch: Path) -> None:  # type: ignore[override]
        if not config["gpus"]:  # Ray leaves the cards visible to a worker that asked for none
            os.environ.update(variables_without_gpus())
        context = ray.get_runtime_context()
        self._node = str(context.get_node_id())[:8]
        # The data set's arrays are read-only views of the node's object store, which all its trials share.
        self._worker = Worker(sweep_inputs, scratch if scratch.is_dir() else Path(context.get_temp_dir()))
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._worker.begin(pickle.loads(new_config["job"]))
        return True

    def step(self) -> dict[str, Any]:
        return {"progress": pickle.dumps(replace(self._worker.step(), node=self._node))}

    def cleanup(self) -> None:
        self._worker.close()
