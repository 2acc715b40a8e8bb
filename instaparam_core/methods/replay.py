"""Experience replay: each step also sees images from a reservoir sample of the stream so far."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from instaparam_core.methods.parts.backbone import ITERATIONS, LEARNING_RATES, BackboneLearner, BackboneParams
from instaparam_core.methods.parts.buffer import Reservoir
from instaparam_core.stream_info import StreamInfo


class Replay(BackboneLearner):
    class Params(BackboneParams):
        buffer_size: int = Field(500, ge=1)
        """Images in the reservoir. It is a budget, and not searched: more would always be better."""
        replay_batch_size: int = Field(10, ge=1)
        """Stored images that join each step."""

    params: Params
    default_space: ClassVar = {
        "graph_lr": LEARNING_RATES,
        "replay_batch_size": [5, 10, 20, 40],
        "iterations": ITERATIONS,
    }

    def __init__(self, params: Params, stream_info: StreamInfo, seed: int, device: torch.device) -> None:
        super().__init__(params, stream_info, seed, device)
        self.buffer = Reservoir(params.buffer_size, stream_info.image_shape, device)

    def observe(self, x: Tensor, y: Tensor) -> Tensor:
        self.begin_batch()
        for _ in range(self.params.iterations):
            old_x, old_y = self.buffer.sample(self.params.replay_batch_size)
            loss = self.backpropagate(torch.cat([x, old_x]), torch.cat([y, old_y]))
            self.optimizer.step()
        self.buffer.add(x, y)
        return loss

    def stored_bytes(self) -> dict[str, int]:
        return {"buffer": self.buffer.images.nbytes + self.buffer.labels.nbytes}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self.buffer.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.buffer.load_state_dict(state)
