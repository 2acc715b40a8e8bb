"""Every strategy and plugin of Avalanche's that fits a stream, on an MLP, and Avalanche's own loop."""

import random
from collections import OrderedDict

import numpy as np
import torch
from avalanche import models, training
from avalanche.benchmarks import nc_benchmark, split_online_stream
from avalanche.core import SupervisedPlugin
from avalanche.logging import BaseLogger
from avalanche.models.packnet import PackNetModel
from avalanche.training import plugins
from avalanche.training.supervised import lamaml_v2
from torch import nn
from torch.optim.lr_scheduler import StepLR

from instaparam_core.global_state import seeded

WIDTH, CLASSES, STORED = 32, 6, 40
CPU = torch.device("cpu")


def on(model, common):
    """The same arguments, with another model."""
    return common | {"model": model, "optimizer": torch.optim.SGD(model.parameters(), 0.1)}


def without(common, *names):
    return {name: value for name, value in common.items() if name not in names}


def naive(*added):
    return lambda c: training.Naive(**c, plugins=[make(c) for make in added])


def nearest(classifier, update):
    def build(c):
        return training.Naive(**on(models.TrainEvalModel(*c["model"], classifier()), c), plugins=[update()])

    return build


class WithFeatures(nn.Sequential, models.BaseModel):
    def get_features(self, x):
        return self[0](x)


class ManyHeads(models.MultiTaskModule):
    def __init__(self, backbone):
        super().__init__()
        self.backbone, self.heads = backbone, models.MultiHeadClassifier(WIDTH)

    def forward_single_task(self, x, task_label):
        return self.heads(self.backbone(x), task_label)


def generative_replay(c):
    vae = models.MlpVAE((1, 8, 8), nhid=2)
    options = without(c, "criterion") | {"model": vae, "optimizer": torch.optim.Adam(vae.parameters())}
    generator = training.VAETraining(**options, plugins=[plugins.GenerativeReplayPlugin()])
    return training.GenerativeReplay(**c, generator_strategy=generator)


def scr(c):
    model = models.SCRModel(c["model"][0], nn.Linear(WIDTH, 8))
    return training.SCR(**without(on(model, c), "criterion"), mem_size=STORED, batch_size_mem=10)


def icarl(c):
    parts = dict(c["model"].named_children())
    options = {"memory_size": STORED, "buffer_transform": None, "fixed_memory": True}
    return training.ICaRL(**without(c, "model", "criterion"), **parts, **options)


def slda(c):
    options = {"slda_model": c["model"][0], "input_size": WIDTH, "num_classes": CLASSES}
    return training.StreamingLDA(**without(c, "model", "optimizer"), **options)


def silent():
    return plugins.EvaluationPlugin(loggers=[BaseLogger()])


ONLINE = {
    "Naive": naive(),
    "OnlineNaive": lambda c: training.OnlineNaive(**without(c, "train_epochs")),
    "Replay": lambda c: training.Replay(**c, mem_size=STORED),
    "reservoir": naive(
        lambda _: plugins.ReplayPlugin(STORED, storage_policy=training.ReservoirSamplingBuffer(STORED))
    ),
    "ER_ACE": lambda c: training.ER_ACE(**c, mem_size=STORED),
    "MIR": lambda c: training.MIR(**c, mem_size=STORED, subsample=20, batch_size_mem=10),
    "DER": lambda c: training.DER(**c, mem_size=STORED),
    "MER": lambda c: training.MER(**c, mem_size=STORED, n_inner_steps=2),
    "RAR": naive(lambda _: plugins.RARPlugin(10, STORED, name_ext_layer="feature_extractor")),
    "CoPE": lambda c: training.CoPE(**c, mem_size=STORED, n_classes=CLASSES, p_size=CLASSES, alpha=0.9),
    "SCR": scr,
    "StreamingLDA": slda,
    "GDumb": lambda c: training.GDumb(**c, mem_size=STORED),
    "Cumulative": lambda c: training.Cumulative(**c),
    "FeatureReplay": lambda c: training.FeatureReplay(**c, mem_size=STORED),
    "CWRStar": lambda c: training.CWRStar(**c, cwr_layer_name="classifier"),
    "LwF": lambda c: training.LwF(**c, alpha=1, temperature=2),
    "EWC": lambda c: training.EWC(**c, ewc_lambda=0.1),
    "online EWC": lambda c: training.EWC(**c, ewc_lambda=0.1, mode="online", decay_factor=0.9),
    "SynapticIntelligence": lambda c: training.SynapticIntelligence(**c, si_lambda=0.01),
    "MAS": lambda c: training.MAS(**c, lambda_reg=0.1),
    "RWalk": naive(lambda _: plugins.RWalkPlugin(delta_t=2)),
    "LFL": lambda c: training.LFL(**on(WithFeatures(*c["model"]), c), lambda_e=0.1),
    "AGEM": lambda c: training.AGEM(**c, patterns_per_exp=10, sample_size=STORED),
    "GEM": lambda c: training.GEM(**c, patterns_per_exp=10),
    "FeatureDistillation": lambda c: training.Naive(
        **on(models.FeatureExtractorModel(*c["model"]), c), plugins=[plugins.FeatureDistillationPlugin()]
    ),
    "FromScratchTraining": lambda c: training.FromScratchTraining(**c),
    "GenerativeReplay": generative_replay,
    "LRScheduler": naive(lambda c: plugins.LRSchedulerPlugin(StepLR(c["optimizer"], 1))),
    "CurrentDataNCMUpdate": nearest(models.NCMClassifier, plugins.CurrentDataNCMUpdate),
    "MemoryNCMUpdate": nearest(models.NCMClassifier, plugins.MemoryNCMUpdate),
    "NCMOracle": nearest(models.NCMClassifier, plugins.NCMOracle),
    "CurrentDataFeCAMUpdate": nearest(models.FeCAMClassifier, plugins.CurrentDataFeCAMUpdate),
    "MemoryFeCAMUpdate": nearest(models.FeCAMClassifier, plugins.MemoryFeCAMUpdate),
    "FeCAMOracle": nearest(models.FeCAMClassifier, plugins.FeCAMOracle),
}
# Avalanche cannot run the others on its own online streams.
WHOLE_TASKS = {
    "BiC": lambda c: training.BiC(**c, mem_size=STORED * 3, stage_2_epochs=5),
    "ICaRL": icarl,
    "IncrementalClassifier": lambda c: training.Naive(
        **on(nn.Sequential(c["model"][0], models.IncrementalClassifier(WIDTH)), c)
    ),
    "LaMAML": lambda c: lamaml_v2.LaMAML(**on(ManyHeads(c["model"][0]), c), n_inner_updates=2),
    "ER_AML": lambda c: training.ER_AML(**c, feature_extractor=c["model"][0], mem_size=STORED * 2),
    "GSS_greedy": lambda c: training.GSS_greedy(**c, mem_size=200, input_size=[1, 8, 8]),
}
WITH_TASK_LABELS = {
    "MultiHeadClassifier": lambda c: training.Naive(**on(ManyHeads(c["model"][0]), c)),
    "PNN": lambda c: training.PNNStrategy(**on(models.PNN(1, 64, WIDTH), c)),
    "PackNet": lambda c: training.PackNet(
        **on(PackNetModel(c["model"]), c), post_prune_epochs=1, prune_proportion=0.5
    ),
    "LaMAML with task labels": WHOLE_TASKS["LaMAML"],
}
STRATEGIES = ONLINE | WHOLE_TASKS | WITH_TASK_LABELS


class Seeding(SupervisedPlugin):
    """Gives each experience the same random numbers in both loops."""

    def before_training(self, strategy, **_):
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(strategy.clock.train_exp_counter)


def built(name, common):
    """With the same initial weights in both loops."""
    with seeded(CPU):
        hidden = nn.Sequential(nn.Flatten(), nn.Linear(64, WIDTH), nn.ReLU())
        model = nn.Sequential(OrderedDict(feature_extractor=hidden, classifier=nn.Linear(WIDTH, CLASSES)))
        strategy = STRATEGIES[name](on(model, common))
    strategy.plugins.insert(0, Seeding())
    return strategy


class Reading(SupervisedPlugin):
    def __init__(self, task_known):
        super().__init__()
        self.right, self.task_known = [], task_known

    def before_eval_exp(self, strategy, **_):
        self.right.append([])

    def after_eval_iteration(self, strategy, **_):
        outputs = strategy.mb_output.clone()
        if self.task_known:
            own = strategy.experience.classes_in_this_experience
            outputs[:, [label for label in range(outputs.shape[1]) if label not in own]] = -torch.inf
        self.right[-1] += (outputs.argmax(dim=1) == strategy.mb_y).tolist()


def in_its_own_loop(name, stream, *, whole_tasks, epochs):
    """The accuracy on each task at the end, after the same images in the same order."""
    tasks, task_labels = range(stream.info.num_tasks), stream.info.task_known

    def dataset(batches):
        made = torch.utils.data.TensorDataset(*map(torch.cat, zip(*batches, strict=True)))
        made.targets = made.tensors[1].tolist()
        return made

    def held_out(task):
        labels = torch.as_tensor(stream.held_out_labels("validation", task))
        return [(x, labels[places]) for places, x in stream.held_out_batches("validation", [task])]

    splits = (dataset([b for task in tasks for b in batches(task)]) for batches in (stream.batches, held_out))
    benchmark = nc_benchmark(*splits, n_experiences=len(tasks), task_labels=task_labels, shuffle=False)
    common = {"criterion": nn.CrossEntropyLoss(), "train_mb_size": 10, "train_epochs": epochs}
    strategy = built(name, common | {"device": CPU, "evaluator": silent()})
    experiences = list(benchmark.train_stream)
    for task, experience in enumerate(experiences):  # the benchmark has sorted each by class
        labels = torch.cat([y for _, y in stream.batches(task)])
        experience.dataset = experience.dataset.subset(labels.argsort(stable=True).argsort().tolist())
        assert list(experience.dataset.targets) == labels.tolist()
    online = split_online_stream(experiences, 10, shuffle=False)
    with seeded(CPU):
        for experience in experiences if whole_tasks else online:
            strategy.train(experience)
        strategy.plugins.append(reading := Reading(task_labels))
        strategy.eval(benchmark.test_stream)
    return [sum(right) / len(right) for right in reading.right]
