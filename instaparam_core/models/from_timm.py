"""A model of timm, which is optional, behind the transform that timm evaluates it with."""

from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from instaparam_core.stream_info import StreamInfo


def check_timm_name(name: str, *, pretrained: bool) -> None:
    """Raises ValueError unless timm could build that model. It downloads nothing."""
    if find_spec("timm") is None:
        raise ValueError("needs timm, which is not installed: pip install timm")
    import timm

    if ":" in name:  # a hub's repository or a folder
        return
    if not timm.is_model(name):
        raise ValueError(f"timm has no model {name!r}. timm.list_models() names those that it has")
    model, _, tag = name.partition(".")
    tags = [known.partition(".")[2] for known in timm.list_pretrained(f"{model}.*")]
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        raise ValueError(f"timm has no tag {tag!r} for {model}. It has {', '.join(tags) or 'none'}") from None
    if pretrained and not (config and config.has_weights):
        raise ValueError(f"timm has no weights for {name}. Name another, or set params.pretrained: false")


class FromTimm(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, info: StreamInfo, *, pretrained: bool) -> None:
        import timm

        super().__init__()
        downloaded = _downloaded_weights(name) if pretrained else {}
        self.model = timm.create_model(name, pretrained, num_classes=0, pretrained_cfg_overlay=downloaded)
        self.expected = expected = timm.data.resolve_model_data_config(self.model)
        self._channels = expected["input_size"][0]
        self._pixels = info.pixels
        if info.image_shape[0] not in (1, self._channels):
            raise ValueError(
                f"{name} takes images of 1 or {self._channels} channels, not {info.image_shape[0]}"
            )
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(expected[statistic]).view(-1, 1, 1))
        # timm's transform takes a batch of tensors too. Like the images that it is made for, they run to 255.
        self.resize = timm.data.create_transform(**expected, normalize=False)

    def prepared(self, x: Tensor) -> Tensor:
        """The model's input."""
        pixels = self._pixels(x).expand(-1, self._channels, -1, -1)
        # Bicubic resizing overshoots at edges, where an image of bytes would saturate.
        resized: Tensor = self.resize(255 * pixels).clamp(0, 255) / 255
        return (resized - self.mean) / self.std

    def forward(self, x: Tensor) -> Tensor:
        features: Tensor = self.model(self.prepared(x))
        return features


def _downloaded_weights(name: str) -> dict[str, Any]:
    """Has timm read weights that are on disk. It would first ask the hub, which is slow without a network."""
    import timm
    from huggingface_hub import try_to_load_from_cache

    config = None if ":" in name else timm.models.get_pretrained_cfg(name)
    if not (config and config.hf_hub_id) or config.hf_hub_filename or config.file or config.state_dict:
        return {}
    file = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return {"file": file, "custom_load": False} if isinstance(file, str) else {}
