"""InstAParam: the learner, its routing equations and its parameters."""

from instaparam_core.methods.instaparam.learner import InstAParam
