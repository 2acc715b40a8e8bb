"""Fine-tuning: nothing against forgetting."""

from typing import ClassVar

from torch import Tensor

from instaparam_core.methods.parts.backbone import ITERATIONS, LEARNING_RATES, BackboneLearner, BackboneParams


class Finetune(BackboneLearner):
    Params = BackboneParams
    default_space: ClassVar = {"graph_lr": LEARNING_RATES, "iterations": ITERATIONS}

    def observe(self, x: Tensor, y: Tensor) -> Tensor:
        self.begin_batch()
        for _ in range(self.params.iterations):
            loss = self.backpropagate(x, y)
            self.optimizer.step()
        return loss
