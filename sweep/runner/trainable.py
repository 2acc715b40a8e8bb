"""The trainer as a Ray Tune trainable: one task a step."""

import pickle
from dataclasses import replace
from typing import Any

import ray
from ray import tune

from instaparam_core.data.dataset import Dataset
from sweep.runner.training import JobRun
from sweep.store.checkpoints import Checkpoints


class JobTrainable(tune.Trainable):
    """Jobs and progress travel as bytes, which Tune neither flattens nor rewrites."""

    def setup(self, config: dict[str, Any], supplies: list[tuple[Dataset, Checkpoints]]) -> None:  # type: ignore[override]
        # The data set's arrays are read-only views of the node's object store, which all its trials share.
        self._supplies = supplies
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        job = pickle.loads(new_config["job"])
        self._run = JobRun(job, *self._supplies[job.supplies])
        return True

    def step(self) -> dict[str, Any]:
        progress = replace(self._run.step(), node=ray.get_runtime_context().get_node_id()[:8])
        return {"progress": pickle.dumps(progress)}
