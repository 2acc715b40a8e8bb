"""InstAParam and the baselines, each a Learner."""

BUILT_IN = {
    "instaparam": "instaparam_core.methods.instaparam:InstAParam",
    "finetune": "instaparam_core.methods.finetune:Finetune",
    "ewc": "instaparam_core.methods.ewc:OnlineEWC",
    "replay": "instaparam_core.methods.replay:Replay",
}
