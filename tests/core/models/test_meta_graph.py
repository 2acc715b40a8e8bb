import numpy as np
import pytest
import torch
import torch.nn.functional as F

from benchmarks.dense import DenseGraph
from instaparam_core.models import MODELS as BUILDERS
from instaparam_core.models import meta_graph
from tests.core.builders import MODELS, batch, info, learner


def random_architecture(graph, images, share):
    """Some modules get every image, some none, and the rest a few."""
    generator = np.random.default_rng(0)
    picked = generator.random((images, *graph.shape)) < share
    picked[:, 0, 0], picked[:, 1, 0] = True, False
    picked[:, :, 1] |= ~picked.any(axis=2)
    return picked


@pytest.mark.parametrize("way", [meta_graph._sum_gathered, meta_graph._sum_masked])
@pytest.mark.parametrize("share", [0.0, 0.4])
@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 9, 6)])
@pytest.mark.parametrize("model", MODELS)
def test_routing_equals_the_dense_masked_pass(model, shape, share, way, device, monkeypatch):
    monkeypatch.setattr(meta_graph, "_sum_gathered" if device == "cpu" else "_sum_masked", way)
    network = learner(stream_info=info(shape), model=model).network.double().to(device)
    graph, dense = network.backbone, DenseGraph(network.backbone, network.heads)
    x, y = (tensor.to(device) for tensor in batch(task=1, size=6, shape=shape))
    picked = random_architecture(graph, 6, share)

    logits = network.heads(graph(x.double(), picked), [1])
    expected = dense(x.double(), torch.from_numpy(picked).to(device), 1)
    torch.testing.assert_close(logits[:, 2:4], expected)
    assert logits[:, [0, 1, 4, 5]].isneginf().all()

    F.cross_entropy(logits, y).backward()
    F.cross_entropy(expected, y - 2).backward()
    pairs = zip(network.named_parameters(), dense.named_parameters(), strict=True)
    for (name, routed), (_, plain) in pairs:
        if routed.grad is None:
            assert plain.grad is None or not plain.grad.any(), name
        else:
            torch.testing.assert_close(routed.grad, plain.grad, msg=name)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("model", ["paper", "single"])
def test_batch_norm_and_skipped_layers_equal_the_dense_pass(model, training):
    """In training, a module's statistics are those of the whole batch, whichever images picked it."""
    network = learner(stream_info=info((3, 16, 16)), model=model, norm="batch").network.double()
    x = batch(size=6, shape=(3, 16, 16))[0].double()
    network.backbone(x, np.ones((6, *network.backbone.shape), bool))  # moves the running statistics
    dense = DenseGraph(network.train(training).backbone, network.heads)
    picked = random_architecture(network.backbone, 6, 0.4)
    picked[:3, 1], picked[:, 5] = False, False

    logits = network.heads[0](network.backbone(x, picked))
    expected = dense(x, torch.from_numpy(picked), 0)
    torch.testing.assert_close(logits, expected)
    (logits.square().sum() + expected.square().sum()).backward()
    stems = network.backbone.stem[0].weight.grad, dense.graph.stem[0].weight.grad
    torch.testing.assert_close(*stems)
    assert not any(isinstance(module, torch.nn.GroupNorm) for module in network.modules())


def test_single_has_the_papers_size():
    with torch.device("meta"):
        graph, _ = BUILDERS["single"].meta_graph((3, 32, 32), 64, 4)
    assert sum(parameter.numel() for parameter in graph.parameters()) == pytest.approx(15.1e6, abs=0.05e6)


@pytest.mark.parametrize("shape", [(1, 4, 4), (4, 28, 28), (3, 64, 64), (3, 33, 70)])
@pytest.mark.parametrize("model", MODELS)
def test_any_image_shape_and_a_batch_of_one(model, shape):
    method = learner(stream_info=info(shape), model=model, width=4, iterations=1)
    x, y = batch(size=1, shape=shape)
    assert method.observe(x, y).isfinite()
    assert method.predict(x, 0).isfinite().tolist() == [[True, True, False, False, False, False]]
