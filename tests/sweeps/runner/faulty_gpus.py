"""Workers on stand-in GPUs, whose runs note where they are, and meet the faults that a test asks for.

The folder in the variable NOTES holds the log, and a file for each fault.
"""

import json
import os
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import ray
import torch

from instaparam_core import gpu
from instaparam_core.methods.finetune import Finetune
from instaparam_core.methods.replay import Replay
from sweep.runner.jobs import SweepInputs
from sweep.runner.trainable import JobTrainable
from sweep.spec import load_spec
from sweep.store.checkpoints import Checkpoints
from tests.core.builders import digits
from tests.stand_in_gpu import stand_in_gpu
from tests.sweeps.records import job_of

SETTINGS = {"method": "finetune", "params": {"backbone": "mlp", "width": 8}}
SETTINGS |= {"data.tasks": 2, "data.samples_per_task": 50}


class SeedJobs:
    """A schedule with one job for each seed. `ends` has the last report of each."""

    def __init__(self, folder, seeds, **settings):
        spec = load_spec("digits", SETTINGS | settings, searching=False)
        self.inputs = SweepInputs(spec, digits(), Checkpoints(str(folder / str(time.time_ns()))))
        self.waiting, self._count = [job_of(spec.changed(seed=seed)) for seed in seeds], len(seeds)
        self.ends = {}

    @property
    def exhausted(self):
        return len(self.ends) == self._count

    def next_job(self):
        return self.waiting.pop(0) if self.waiting else None

    def record(self, job, progress):
        if progress.finished or progress.error:
            self.ends[job.run.seed] = progress
        return job.run.seed not in self.ends

    @property
    def matrices(self):
        return {seed: end.error or end.measurements.validation for seed, end in self.ends.items()}


def begun(notes, **wanted):
    """A line for each task that was begun."""
    lines = map(json.loads, (notes / "log").read_text().splitlines()) if (notes / "log").exists() else []
    return [line for line in lines if line.items() >= wanted.items()]


class StandInTrainable(JobTrainable):
    """Its card has room for two runs."""

    def setup(self, config, **inputs):
        notes, name = Path(os.environ["NOTES"]), os.environ["CUDA_VISIBLE_DEVICES"]
        share = ray.get_runtime_context().get_assigned_resources()["GPU"]
        self._patches = ExitStack()
        card = self._patches.enter_context(stand_in_gpu())
        card.run_bytes = card.free_bytes // 4

        def begin_task(learner, task, original):
            line = {"seed": learner.seed, "task": task, "card": name, "share": share, "process": os.getpid()}
            with (notes / "log").open("a") as log:
                print(json.dumps(line), file=log)
            if task == 1 and share < 1 and (notes / f"seed {learner.seed} is large").exists():
                raise torch.OutOfMemoryError("CUDA out of memory")
            while task == 1 and (notes / "gate").exists():
                time.sleep(0.05)
            original(learner, task)

        def free_bytes():
            if (refusal := notes / f"card {name} refuses").exists():
                (notes / "refused").touch()
                said = refusal.read_text()
                raise (gpu.UnavailableError if "unavailable" in said else RuntimeError)(said)
            return card.free_bytes

        for method in (Finetune, Replay):
            method.begin_task = lambda learner, task, own=method.begin_task: begin_task(learner, task, own)
        self._patches.enter_context(mock.patch.object(gpu, "free_bytes", free_bytes))
        super().setup(config, **inputs)
