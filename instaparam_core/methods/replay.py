"""Experience replay: each step also sees images from a reservoir sample of the stream so far."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from instaparam_core.learner import StreamInfo
from instaparam_core.methods.network import NetworkLearner
from instaparam_core.methods.params import ReplayParams


class Replay(NetworkLearner):
    Params = ReplayParams
    params: ReplayParams

    def __init__(
        self, params: ReplayParams, stream_info: StreamInfo, seed: int, device: torch.device
    ) -> None:
        super().__init__(params, stream_info, seed, device)
        self.images = torch.zeros(params.buffer_size, *stream_info.image_shape, device=device)
        self.labels = torch.zeros(params.buffer_size, dtype=torch.int64, device=device)
        self.seen = 0

    def observe(self, x: Tensor, y: Tensor) -> Tensor:
        self.begin_batch()
        for _ in range(self.params.iterations):
            old = torch.randperm(min(self.seen, len(self.labels)))[: self.params.replay_batch_size]
            loss = self.backpropagate(torch.cat([x, self.images[old]]), torch.cat([y, self.labels[old]]))
            self.optimizer.step()
        for image, label in zip(x, y, strict=True):
            slot = self.seen if self.seen < len(self.labels) else int(torch.randint(self.seen + 1, ()))
            if slot < len(self.labels):
                self.images[slot], self.labels[slot] = image, label
            self.seen += 1
        return loss

    def stored_bytes(self) -> dict[str, int]:
        return {"buffer": self.images.nbytes + self.labels.nbytes}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"images": self.images, "labels": self.labels, "seen": self.seen}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.images.copy_(state["images"])
        self.labels.copy_(state["labels"])
        self.seen = state["seen"]
