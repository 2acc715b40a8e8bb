"""The upper bound: one shuffled pass over all tasks, in which nothing can be forgotten."""

from instaparam_core.methods.parts.backbone import BackboneLearner


class Joint(BackboneLearner):
    joint = True
