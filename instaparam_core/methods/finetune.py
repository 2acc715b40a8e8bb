"""Fine-tuning: nothing against forgetting."""

from instaparam_core.methods.parts.backbone import BackboneLearner


class Finetune(BackboneLearner):
    pass
