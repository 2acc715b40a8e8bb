"""RanPAC (McDonnell et al., 2023) without its adapter: ridge regression on random ReLU features."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import nn

from instaparam_core.methods.ridge import Ridge
from instaparam_core.models.blocks import Backbone


class RanPac(Ridge):
    class Params(Ridge.Params):
        random_features: int = Field(10_000, ge=1)
        """Memory grows with their square, and the time of a solution with their cube."""

    dtype: ClassVar = torch.float32

    def build_feature_map(self, features: int) -> Backbone:
        projection = nn.Linear(features, self.params.random_features, bias=False)
        nn.init.normal_(projection.weight)
        return nn.Sequential(projection, nn.ReLU(inplace=True)), projection.out_features
