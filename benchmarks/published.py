"""The baselines against published tables, in each paper's own settings: class-incremental, on test data.

Nothing is tuned, and no image is held out. MNIST is read from torchvision's folder beside CIFAR-10's path.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from torch import Tensor, nn

import sweep
from instaparam_core import StreamInfo
from instaparam_core.models.standard import mlp
from sweep.spec import load_spec

SEEDS = {"mnist": range(5), "cifar10": range(3)}
PLAIN_SGD = {"optimizer": "sgd", "lr_warmup": 0, "lr_decay": 0, "flip": False, "mask_future": False}
# Lee et al., ICLR 2020, and its repository soochan-lee/CN-DPM. That adds 1e-5 · Σθ² to the loss.
LEE = PLAIN_SGD | {
    "backbone": "benchmarks.published:mlp_on_pixels",
    "lr": 0.01,
    "momentum": 0.9,
    "weight_decay": 2e-5,
    "clip": 0.5,
}
# Caccia et al., ICLR 2022, and its repository pclucas14/AML, without augmentation.
CACCIA = PLAIN_SGD | {"backbone": "slim_resnet18", "lr": 0.1, "buffer_size": 1000}
CELLS = [
    ("mnist", "replay", LEE | {"buffer_size": 500}, 85.7),
    ("mnist", "finetune", LEE, 19.4),
    ("mnist", "joint", LEE, 96.2),
    ("cifar10", "replay", CACCIA | {"separate_pass": True}, 40.0),
    ("cifar10", "er_ace", CACCIA, 53.7),
]


def mlp_on_pixels(info: StreamInfo) -> nn.Module:
    class Pixels(nn.Module):
        def forward(self, x: Tensor) -> Tensor:
            return info.pixels(x)

    return nn.Sequential(Pixels(), mlp(info.image_shape, 400)[0])


def measure(data: list[str], folder: Path) -> Iterator[str]:
    cifar10 = load_spec("cifar10", data, searching=False).data
    beside = cifar10.path if cifar10.source == "cifar10" else str(Path(cifar10.path or "").parent)
    places = {
        "cifar10": {"source": cifar10.source, "path": cifar10.path},
        "mnist": {"source": "mnist", "path": beside},
    }
    for name, method, params, published in CELLS:
        spec = {
            "data": places[name] | {"validation": 0},
            "protocol": {"task_known": False},
            "method": method,
            "params": params,
        }
        runs = [sweep.train(spec | {"seed": seed}, quiet=True) for seed in SEEDS[name]]
        found = [100 * run.test.average_accuracy for run in runs]
        yield (
            f"{name}, {method}: {fmean(found):.1f} against {published} "
            f"(seeds: {', '.join(f'{accuracy:.1f}' for accuracy in found)}; "
            f"{fmean(run.cpu_seconds for run in runs):.0f} s each)"
        )
