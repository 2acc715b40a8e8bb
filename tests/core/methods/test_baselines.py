import pytest
import torch

from instaparam_core.metrics import score
from tests.core.builders import assert_identical, batch, digit_stream, finish, learner, trainer, weights


def test_ewc_without_a_strength_is_finetuning():
    runs = [
        finish(trainer(m, digit_stream(limit=2), **p))
        for m, p in [("finetune", {}), ("ewc", {"ewc_lambda": 0})]
    ]
    assert_identical(*(weights(run.learner.meta_graph) for run in runs))


def test_ewc_holds_the_weights_near_their_anchor():
    def drift(strength):
        run = trainer("ewc", digit_stream(limit=2), ewc_lambda=strength)
        run.step()
        before = weights(run.learner.meta_graph.layers)
        after = weights(finish(run).learner.meta_graph.layers)
        return sum((after[name] - before[name]).square().sum() for name in before)

    assert drift(1e6) < drift(0) / 4


def test_the_reservoir_is_an_even_sample_of_the_stream():
    method = learner("replay", width=4, buffer_size=200, graph_lr=0)
    for task in range(3):
        method.begin_task(task)
        for _ in range(4):
            x, y = batch(task, size=250)
            method.observe(x.fill_(task), y)
    tasks = method.labels // 2
    assert method.images.mean(dim=(1, 2, 3)).tolist() == tasks.tolist()
    assert tasks.bincount().tolist() == pytest.approx([200 / 3] * 3, abs=20)
    assert method.stored_bytes() == {"buffer": 200 * (3 * 8 * 8 * 4 + 8)}


def test_without_task_identity_only_replay_remembers():
    def forgetting(method):
        stream = digit_stream(limit=3, protocol={"task_known": False})
        return score(
            finish(trainer(method, stream, graph_lr=3e-3, iterations=3)).measurements.validation
        ).average_forgetting

    assert forgetting("finetune") > 0.6
    assert forgetting("replay") < 0.2


@pytest.mark.parametrize(
    ("warmup", "decay", "expected"),
    [
        (0, 0, [1, 1, 1, 1]),
        (0, 0.5, [1, 0.875, 0.75, 0.625]),
        (0.5, 0, [0.5, 1, 1, 1]),
        (1, 1, [0.25, 0.375, 0.375, 0.25]),
    ],
)
def test_the_learning_rate_rises_and_decays_within_each_task(warmup, decay, expected):
    method, rates = learner("finetune", graph_lr=1.0, lr_warmup=warmup, lr_decay=decay), []
    for task in range(2):
        method.begin_task(task)
        for _ in range(4):
            method.observe(torch.zeros(2, 3, 8, 8), batch(task, size=2)[1])
            rates.append(method.optimizer.lr)
    assert rates == expected * 2
