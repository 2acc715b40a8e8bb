"""A model of timm as an encoder of images."""

import inspect
from typing import Any

import torch
from torch import Tensor

from instaparam_core.encoders.network import Network
from instaparam_core.encoders.recipe import Recipe
from instaparam_core.errors import InputError
from instaparam_core.models.from_timm import FromTimm, check_timm_name


class TimmNetwork(Network):
    module: FromTimm
    libraries = ("timm",)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        if recipe.kind != "images":
            raise InputError(f"it takes images, and the data is {recipe.kind}.")
        check_timm_name(name := recipe.name.removeprefix("timm:"), pretrained=True)
        self.module = FromTimm(name, recipe.info, pretrained=True)
        self.module.to(memory_format=torch.channels_last)
        self.preprocessing = sorted(self.module.expected.items())
        self.configuration = repr(self.module.model)
        if recipe.layers > 1 and recipe.layers > (most := len(getattr(self._model, "feature_info", ()))):
            raise InputError(f"it gives the features of {most or 1} layer(s). Lower data.encoder_layers.")

    @property
    def _model(self) -> Any:
        return self.module.model

    def features(self, inputs: Tensor) -> Tensor:
        channels, *size = self.module.expected["input_size"]
        plain = self.recipe.preprocessing == "plain"
        x = self.plainly_resized(inputs, channels, size) if plain else self.module.prepared(inputs)
        x, model = x.contiguous(memory_format=torch.channels_last), self._model
        if self.recipe.layers == 1:
            features: Tensor = model(x)
            return features
        takes = inspect.signature(model.forward_intermediates).parameters
        tokens = {"return_prefix_tokens": True} if "return_prefix_tokens" in takes else {}
        last, layers = model.forward_intermediates(x, indices=self.recipe.layers, norm=True, **tokens)
        # A layer comes as a map, or as a map and the tokens before it, of which the class token is the first.
        earlier = [own[1][:, 0] if isinstance(own, tuple) else own.mean(dim=(2, 3)) for own in layers[:-1]]
        return torch.cat([*earlier, model.forward_head(last)], dim=1)
