"""A user's method that is quick, depends on all it has seen, and misbehaves on request.

It reads two variables. TOY_LOG is a file that gets a line for each task that is begun, and for each
pre-training. TOY_GATE is a file: while it exists, trials other than trial 0 wait before their third task.
The check before a sweep is not logged, and sees no fault.
"""

import json
import os
import time
import traceback
from pathlib import Path
from typing import Literal

import psutil
import torch
from pydantic import BaseModel

from instaparam_core import Learner


def being_checked():
    return any(frame.f_code.co_name == "contract_faults" for frame, _ in traceback.walk_stack(None))


class Toy(Learner):
    class Params(BaseModel):
        lr: float = 0.01
        decay: float = 0.0
        fault: Literal["none", "nan", "raise", "die", "idle", "preempted"] = "none"
        seconds_a_task: float = 0.0

    def __init__(self, params, stream_info, seed, device):
        super().__init__(params, stream_info, seed, device)
        channels, height, width = stream_info.image_shape
        self.weights = 0.1 * torch.randn(stream_info.num_classes, channels * height * width)

    def begin_task(self, task):
        if being_checked():
            return
        self._log(task)
        while task == 2 and self.params.lr != 0.01 and Path(os.environ.get("TOY_GATE", "/absent")).exists():
            time.sleep(0.05)
        time.sleep(self.params.seconds_a_task)
        if self.params.fault == "raise":
            raise RuntimeError("the toy was told to fail")
        if self.params.fault == "die":
            os._exit(1)
        mark = Path(f"{os.environ.get('TOY_LOG')}-preempted-{task}")
        if self.params.fault == "preempted" and not mark.exists():
            mark.touch()
            psutil.Process().parent().parent().kill()
            time.sleep(60)

    def observe(self, x, y):
        if self.params.fault == "nan" and self.task == 1:
            return float("nan")
        if self.params.fault != "idle":
            x = x.flatten(1) + 0.5 * torch.randn(len(x), 1)
            errors = self.stream_info.mask_logits(x @ self.weights.T, y, self.task).softmax(dim=1)
            errors[range(len(y)), y] -= 1
            noise = self.params.decay * torch.randn_like(self.weights)
            self.weights += noise - self.params.lr * errors.T @ x
            self.log("errors", errors.abs().mean())
        self.log("distance", abs(self.params.lr - 0.003))
        return 0.0

    def predict(self, x, task):
        return x.flatten(1) @ self.weights.T

    def pretrain(self, epoch, epochs):
        if not being_checked():
            self._log("pretraining")
            time.sleep(self.params.seconds_a_task)
        return {"weights": self.weights + sum(x.mean() for _ in range(epochs) for x, _ in epoch(50))}

    def load_pretrained(self, weights):
        self.load_state_dict(weights)

    @classmethod
    def pretrain_key(cls, params):
        return {}

    def state_dict(self):
        return {"weights": self.weights}

    def load_state_dict(self, state):
        self.weights = state["weights"].clone()

    def _log(self, task):
        if log := os.environ.get("TOY_LOG"):
            line = {
                "task": task,
                "pid": os.getpid(),
                "worker": psutil.Process().parent().ppid(),  # between them is the keeper
                "seed": self.seed,
                "params": self.params.model_dump(),
            }
            with Path(log).open("a") as file:
                file.write(json.dumps(line) + "\n")
