import pytest
import torch

from instaparam_core.methods.parts.elastic import ElasticPenalty
from tests.core.builders import digit_stream, trainer


def test_the_penalty_by_hand():
    network = torch.nn.ParameterDict({"used": torch.tensor([1.0, 2.0]), "idle": torch.tensor([5.0])})
    used, idle = network["used"], network["idle"]
    penalty = ElasticPenalty(dict(network.named_parameters()), strength=10)
    idle.grad = torch.tensor([1.0])
    for gradient in ([1.0, -2.0], [3.0, 0.0]):
        used.grad = torch.tensor(gradient)
        penalty.accumulate()
    penalty.consolidate()  # F = (1 + 9, 4 + 0), θ* = (1, 2)

    used.data, idle.data = torch.tensor([1.5, 1.0]), torch.tensor([0.0])
    used.grad, idle.grad = torch.tensor([1.0, 1.0]), None
    penalty.accumulate()
    penalty.add_gradient()
    assert used.grad.tolist() == [1 + 10 * 10 * 0.5, 1 + 10 * 4 * -1]
    assert idle.grad is None

    penalty.consolidate(keep=0.5)  # F = (5 + 1, 2 + 1), θ* = (1.5, 1)
    used.data, used.grad = torch.tensor([2.5, 2.0]), torch.zeros(2)
    penalty.add_gradient()
    assert used.grad.tolist() == [60, 30]
    assert penalty.stored_bytes() == {"fisher": 12, "anchor": 12}


def test_nothing_is_stored_without_a_strength():
    network = torch.nn.Linear(2, 2)
    network(torch.ones(2)).sum().backward()
    penalty = ElasticPenalty(dict(network.named_parameters()), strength=0)
    penalty.accumulate()
    penalty.consolidate()
    assert penalty.stored_bytes() == {"fisher": 0, "anchor": 0}


@pytest.mark.parametrize("method", ["ewc", "instaparam"])
def test_a_short_run_has_the_fisher_of_a_full_one(method):
    def fisher(samples):
        # At a rate of 0 every batch meets the same weights, so only their number differs.
        run = trainer(method, digit_stream(tasks=1, samples_per_task=samples), ewc_lambda=1, lr=0, width=4)
        run.step()
        return sum(each.sum().item() for each in run.learner.elastic.state_dict()["fisher"].values())

    assert fisher(140) == pytest.approx(fisher(None), rel=0.3)
