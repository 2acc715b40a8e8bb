"""The trainer as a Ray Tune trainable: one task a step."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune

from sweep.runner.jobs import Supplies
from sweep.runner.worker import Worker


class JobTrainable(tune.Trainable):
    """Jobs and progress travel as bytes, which Tune neither flattens nor rewrites."""

    def setup(self, config: dict[str, Any], supplies: list[Supplies], scratch: Path) -> None:  # type: ignore[override]
        if not scratch.is_dir():  # the driver's, which only its own node may have
            scratch = Path(ray.get_runtime_context().get_temp_dir())
        # The data set's arrays are read-only views of the node's object store, which all its trials share.
        self._worker = Worker(supplies, scratch)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._worker.begin(pickle.loads(new_config["job"]))
        return True

    def step(self) -> dict[str, Any]:
        progress = replace(self._worker.step(), node=ray.get_runtime_context().get_node_id()[:8])
        return {"progress": pickle.dumps(progress)}

    def cleanup(self) -> None:
        self._worker.close()
