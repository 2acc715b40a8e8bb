"""A model of timm, which is optional, behind the size and normalisation that it was trained with."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from instaparam_core.stream_info import StreamInfo


class FromTimm(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, info: StreamInfo, *, pretrained: bool) -> None:
        import timm

        super().__init__()
        self.model = timm.create_model(name, pretrained=pretrained, num_classes=0)
        expected = timm.data.resolve_model_data_config(self.model)
        self._channels, *self._size = expected["input_size"]
        self._pixels = info.pixels
        if info.image_shape[0] not in (1, self._channels):
            raise ValueError(
                f"{name} takes images of 1 or {self._channels} channels, not {info.image_shape[0]}"
            )
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(expected[statistic]).view(-1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        resized = F.interpolate(self._pixels(x), self._size, mode="bilinear", antialias=True)
        features: Tensor = self.model((resized.expand(-1, self._channels, -1, -1) - self.mean) / self.std)
        return features
