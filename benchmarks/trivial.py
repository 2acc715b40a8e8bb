"""A method that costs nothing, so that a sweep of it shows the driver's own cost."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor

from instaparam_core import Learner


class Trivial(Learner):
    class Params(BaseModel):
        threshold: float = 0.0

    def observe(self, x: Tensor, y: Tensor) -> None:
        pass

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        return torch.sin(x.flatten(1)[:, 20 : 20 + self.stream_info.num_classes] + self.params.threshold)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass
