"""Builds the encoder of a recipe, says what tells it from any other, and runs it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from instaparam_core import gpu
from instaparam_core.encoders.network import Network
from instaparam_core.encoders.recipe import Recipe
from instaparam_core.errors import InputError
from instaparam_core.global_state import seeded
from instaparam_core.object_graph import digests

Features = NDArray[np.float32]

_CPU = torch.device("cpu")
_REVISION = 1
"""Raise it whenever a change to this package gives other features."""
_PROBE_TEXT = "Was the Café's card declined 12 times?"
ROUNDING = 1e-4
"""How far float32 features may lie apart, as a share of their length, and still count as the same."""


class Encoded(NamedTuple):
    features: Features
    cut: NDArray[np.bool_]
    """Marks the texts of which the model has read only a part."""
    seconds: float
    """Of all the cores that worked on them, or of the GPU."""
    on_gpu: bool


class Signature(NamedTuple):
    """What tells an encoder from others."""

    identity: str
    """A digest of the weights and the preprocessing. Stored sweeps and exports hold it, so it must stay."""
    code: str
    """A digest of the user's files, the model's configuration and the libraries' versions."""
    probe: Features
    """The features of a made-up example. They show a change that no digest sees, as of a global variable."""
    weight_bytes: int = 0

    def is_like(self, other: "Signature") -> bool:
        return self.identity == other.identity and alike(self.probe, other.probe)


def alike(first: NDArray[Any], second: NDArray[Any], tolerance: float = ROUNDING) -> bool:
    return first.shape == second.shape and bool(
        np.linalg.norm(first - second) <= tolerance * np.linalg.norm(first)
    )


class Encoder:
    """Build it inside the user's project. Whatever is wrong with it is an InputError that names it."""

    def __init__(self, recipe: Recipe, device: torch.device = _CPU, *, seed: int = 0) -> None:
        self.recipe, self._device = recipe, _CPU
        with self._explaining("cannot be loaded"), seeded(_CPU, seed):
            self._network = network = _network_of(recipe)
        module = network.module.eval() if hasattr(network.module, "training") else network.module
        # The weights' names are left out, since a library may change those.
        weights = sorted(digests(dict(module.state_dict()), ()).values())
        parts = {
            "identity": [weights, network.preprocessing, recipe.settings],
            "code": [_REVISION, network.configuration, [version(name) for name in network.libraries]],
        }
        found = {name: digest[:16] for name, digest in digests(parts, ()).items()}
        probe, size = self.encode(probe_of(recipe), exact=True), sum(w.nbytes for w in module.parameters())
        self.signature = Signature(found["identity"], found["code"], probe.features, size)
        self._device = device
        module.to(device)

    def encode(self, examples: NDArray[Any], *, exact: bool = False) -> Encoded:
        """Of at least one example, as a data set stores it. `exact` takes float32 in any case."""
        on_gpu, recipe = gpu.is_gpu(self._device), self.recipe
        clock = time.perf_counter if on_gpu else time.process_time
        started, places, parts, cut = clock(), [], [], np.zeros(len(examples), bool)
        halved = recipe.precision == "bfloat16" and not exact
        with (
            self._explaining("cannot encode this data"),
            torch.no_grad(),
            torch.autocast(self._device.type, torch.bfloat16, enabled=halved),
        ):
            for batch in self._network.batches(examples, self._device):
                places.append(np.arange(len(examples))[batch.rows])
                own = self._network.features(batch.inputs).float()
                if recipe.mirror:
                    own = (own + self._network.features(batch.inputs.flip(3))) / 2
                if own.ndim != 2 or len(own) != len(places[-1]):
                    raise InputError(f"it must give the shape (batch, features), not {tuple(own.shape)}.")
                parts.append(own)
                cut[batch.rows] = batch.cut
            features = torch.cat(parts).cpu().numpy()[np.argsort(np.concatenate(places))]
            if not np.isfinite(features).all():
                raise InputError("it gives NaN or infinity.")
        return Encoded(features, cut, clock() - started, on_gpu)

    def require_pure(self, examples: NDArray[Any]) -> None:
        """Features that depend on the batch would carry something of held-out examples into training."""
        together, alone = (self.encode(some, exact=True).features[:1] for some in (examples, examples[:1]))
        if not alike(together, alone):
            raise InputError(
                f"The encoder {self.recipe.name} gives an example other features in another batch. In eval "
                "mode, it must use no random numbers and no statistics of the batch."
            )

    @contextmanager
    def _explaining(self, failure: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a user's code and the hub's clients may raise anything
            if gpu.ran_out_of_memory(error):
                advice = "Try data.encoder_precision: bfloat16, or resources.gpus: 0."
                raise InputError(f"The encoder {self.recipe.name} does not fit the GPU. {advice}") from error
            kind = "" if isinstance(error, InputError | ValueError | OSError) else f"{type(error).__name__}: "
            reason = " ".join(str(error).split())
            raise InputError(f"The encoder {self.recipe.name} {failure}: {kind}{reason}") from error


def probe_of(recipe: Recipe) -> NDArray[Any]:
    """One made-up example, as the data set would store it."""
    if recipe.kind == "text":
        return np.array([_PROBE_TEXT], object)
    noise = np.random.RandomState(0).rand(1, *recipe.shape)
    if recipe.kind == "images":
        noise = 255 * noise if recipe.dtype == "uint8" else noise * recipe.std + recipe.mean
    return np.asarray(1 + noise.round() if recipe.kind == "tokens" else noise).astype(recipe.dtype)


def _network_of(recipe: Recipe) -> Network:
    if recipe.is_users:
        from instaparam_core.encoders.of_a_function import UsersNetwork

        return UsersNetwork(recipe)
    if recipe.name.startswith("timm:"):
        from instaparam_core.encoders.of_timm import TimmNetwork

        return TimmNetwork(recipe)
    from instaparam_core.encoders.of_transformers import ImageNetwork, TextNetwork

    if recipe.kind not in ("images", "text"):
        raise InputError(f"it takes images or texts, and the data is {recipe.kind}.")
    return ImageNetwork(recipe) if recipe.kind == "images" else TextNetwork(recipe)
