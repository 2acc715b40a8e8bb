"""A-GEM (Chaudhry et al., 2019): a step loses the part that would raise the loss on stored images."""

import torch

from instaparam_core.methods.parts.backbone import ReplayLearner


class AGem(ReplayLearner):
    def step(self) -> None:
        if self.task and len(self.buffer):
            self._project()
        super().step()

    def _project(self) -> None:
        trained = [weights for weights in self.network.parameters() if weights.requires_grad]
        with self._autocast():
            old_loss = self.loss(*self.buffer.sample(self.params.replay_batch_size))
        found = torch.autograd.grad(old_loss, trained, allow_unused=True)
        reference = {w: gradient for w, gradient in zip(trained, found, strict=True) if gradient is not None}
        agreement = sum((w.grad * old).sum() for w, old in reference.items() if w.grad is not None)
        length = sum(old.square().sum() for old in reference.values())
        if agreement < 0 < length:
            for weights, old in reference.items():
                removed = old * (agreement / length)
                weights.grad = -removed if weights.grad is None else weights.grad - removed
