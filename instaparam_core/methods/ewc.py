"""Online EWC (Schwarz et al., 2018): one anchor and one running Fisher, renewed when a task ends."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from instaparam_core.learner import StreamInfo
from instaparam_core.methods.elastic import ElasticPenalty
from instaparam_core.methods.network import NetworkLearner
from instaparam_core.methods.params import EWCParams


class OnlineEWC(NetworkLearner):
    Params = EWCParams
    params: EWCParams

    def __init__(self, params: EWCParams, stream_info: StreamInfo, seed: int, device: torch.device) -> None:
        super().__init__(params, stream_info, seed, device)
        self.elastic = ElasticPenalty(self.meta_graph, params.ewc_lambda)

    def observe(self, x: Tensor, y: Tensor) -> Tensor:
        self.begin_batch()
        for iteration in range(self.params.iterations):
            loss = self.backpropagate(x, y)
            if iteration == 0:
                self.elastic.accumulate()
            self.elastic.add_gradient()
            self.optimizer.step()
        return loss

    def end_task(self, task: int) -> None:
        self.elastic.consolidate(keep=self.params.fisher_decay)

    def stored_bytes(self) -> dict[str, int]:
        return self.elastic.stored_bytes()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"elastic": self.elastic.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.elastic.load_state_dict(state["elastic"])
