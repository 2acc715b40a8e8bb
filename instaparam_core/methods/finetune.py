"""Fine-tuning: one path, and nothing against forgetting."""

from torch import Tensor

from instaparam_core.methods.network import NetworkLearner
from instaparam_core.methods.params import NetworkParams


class Finetune(NetworkLearner):
    Params = NetworkParams

    def observe(self, x: Tensor, y: Tensor) -> Tensor:
        self.begin_batch()
        for _ in range(self.params.iterations):
            loss = self.backpropagate(x, y)
            self.optimizer.step()
        return loss
