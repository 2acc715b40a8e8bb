"""What runs are given of an encoder's work."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.dataset import Dataset
from instaparam_core.encoders.encoder import Features, Signature
from instaparam_core.encoders.recipe import Recipe

Part = Literal["train", "test", "mirrored"]
"""The last are the mirror images of training images."""


@dataclass(frozen=True, kw_only=True)
class EncodedDataset(Dataset):
    """The features that `data.encoder` has made of a data set. Those that no run needs are NaN."""

    is_ready: ClassVar[bool] = True
    """False while its features are only made up."""
    recipe: Recipe
    signature: Signature
    raw_columns: tuple[str, ...]
    """The names of the encoder's inputs, if they came in a table."""
    fingerprints: dict[str, str]
    """Of the examples and the encoder, and not of the features, whose last bits depend on the machine."""

    def fingerprint(self, split: Literal["train", "test"] = "train") -> str:
        return self.fingerprints[split]

    def encoder_state(self) -> dict[str, Any]:
        """What an export needs to build the encoder again, and to know that it is the same."""
        identity, _, probe, _ = self.signature
        return {
            "recipe": self.recipe.as_dict(),
            "identity": identity,
            "probe": probe.tolist(),
            "columns": self.raw_columns,
        }


@dataclass(frozen=True)
class FrozenFeatures:
    """The features that a frozen backbone gives for some of a stream's examples."""

    backbone: str
    indices: dict[Part, NDArray[np.int64]]
    """The examples, as a `Task` indexes them. The rows of `features` follow them, part after part."""
    features: Features
    is_made_up: bool = False
    """Whether the features only stand in for the real ones, so that a step can be timed."""
