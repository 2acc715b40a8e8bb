"""A model of transformers as an encoder of images or of texts."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from instaparam_core import gpu
from instaparam_core.encoders.network import Batch, Network, on
from instaparam_core.encoders.recipe import Recipe
from instaparam_core.errors import InputError

_TOKENS_AT_ONCE = 512
_USUAL_SIDE = 224
_USUAL_TOKENS = 512
_NO_LIMIT = 10**6
"""A tokenizer without a limit gives a larger number."""
_OF_A_PROCESSOR = ("size", "crop_size", "crop_pct", "resample", "image_mean", "image_std", "do_normalize")


class _FromTransformers(Network):
    libraries = ("transformers", "tokenizers")
    _part: ClassVar[str]
    """Of a model for both images and texts, such as CLIP, the half that is used."""
    _input: ClassVar[str]

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        if find_spec("transformers") is None:
            raise InputError("it needs transformers, which is not installed: pip install transformers")
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        options = {"dtype": torch.float32, "output_loading_info": True}
        whole, loading = self._loaded(transformers.AutoModel, **options)
        self._model: Any = getattr(whole, self._part, whole)
        if self._input not in inspect.signature(self._model.forward).parameters:
            raise InputError(f"it is a {type(whole).__name__}, which does not take {recipe.kind}.")
        # BERT's and ViT's pooler is a layer on the first token. Where the files lack it, it is random.
        if hasattr(getattr(self._model, "pooler", None), "dense"):
            self._model.pooler = None
        if lacking := sorted(name for name in loading["missing_keys"] if "pooler.dense" not in name):
            raise InputError(f"its files lack {len(lacking)} of the model's weights, such as {lacking[0]}.")
        self.module = self._model
        self.configuration = [whole.config.to_diff_dict() | {"_name_or_path": None}]

    def _loaded(self, auto: Any, **options: Any) -> Any:
        """A downloaded model is taken as it is, since asking the hub takes minutes without a network."""
        name = self.recipe.name.removeprefix("hf:")
        if name.startswith(("/", "~")) and not Path(name := str(Path(name).expanduser())).is_dir():
            raise InputError("there is no such folder.")

        def load(*, local: bool) -> Any:
            found = auto.from_pretrained(name, local_files_only=local, trust_remote_code=False, **options)
            # Without its files, a tokenizer is made that knows only the special tokens.
            if hasattr(found, "all_special_ids") and len(found) < 2 * len(found.all_special_ids):
                raise OSError("its tokenizer's files are missing.")
            return found

        try:
            with suppress(OSError):
                return load(local=True)
            return load(local=False)
        except ValueError as error:
            if "trust_remote_code" not in str(error):
                raise
        raise InputError(
            "it asks to run code of its own, which is never done unasked. If you trust that code, load the "
            "model in a function, and name that as module:function."
        )

    def _earlier(self, output: Any) -> tuple[Tensor, ...]:
        """The layers before the last, as many as are wanted."""
        if self.recipe.layers == 1:
            return ()
        states: tuple[Tensor, ...] = output.get("hidden_states") or output["decoder_hidden_states"]
        if self.recipe.layers > len(states):
            raise InputError(f"it gives the features of {len(states)} layers. Lower data.encoder_layers.")
        return states[-self.recipe.layers : -1]


class ImageNetwork(_FromTransformers):
    """An image's features are the model's pooled output or, if it has none, its class token."""

    _part, _input = "vision_model", "pixel_values"

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        import transformers

        if recipe.preprocessing == "own":
            self._processor = self._loaded(transformers.AutoImageProcessor)
            self.preprocessing = [_plain(getattr(self._processor, key, None)) for key in _OF_A_PROCESSOR]
            self.configuration = [self.configuration, self._processor.to_json_string()]
        self._has_class_token = any(
            "cls_token" in name or "class_embedding" in name for name, _ in self._model.named_parameters()
        )

    def features(self, inputs: Tensor) -> Tensor:
        config = self._model.config
        channels = getattr(config, "num_channels", 3)
        if inputs.shape[1] not in (1, channels):
            raise InputError(f"it takes images of 1 or {channels} channels, not {inputs.shape[1]}.")
        if self.recipe.preprocessing == "plain":
            side = getattr(config, "image_size", _USUAL_SIDE)
            x = self.plainly_resized(inputs, channels, [side] * 2 if isinstance(side, int) else list(side))
        else:
            pixels = 255 * inputs.expand(-1, channels, -1, -1)
            pixels = pixels.round().byte() if self.recipe.dtype == "uint8" else pixels
            with torch.autocast(inputs.device.type, enabled=False):
                prepared = self._processor(pixels, input_data_format="channels_first", return_tensors="pt")
            x = prepared["pixel_values"].to(inputs.device)
        output = self._model(pixel_values=x, output_hidden_states=self.recipe.layers > 1)
        pooled = output.get("pooler_output")
        last = self._pooled(output.last_hidden_state) if pooled is None else pooled.flatten(1)
        return torch.cat([*map(self._pooled, self._earlier(output)), last], dim=1)

    def _pooled(self, layer: Tensor) -> Tensor:
        if layer.ndim == 4:
            return layer.mean(dim=(2, 3))
        return layer[:, 0] if self._has_class_token else layer.mean(dim=1)


class TextNetwork(_FromTransformers):
    """A text's features are the mean of the last layer over its tokens."""

    _part, _input = "text_model", "input_ids"

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        import transformers

        config = self._model.config
        # BART's decoder reads the text too, as in the published tables. T5's would need a target.
        if getattr(config, "is_encoder_decoder", False) and "bart" not in config.model_type:
            self.module = self._model = self._model.get_encoder()
        self._tokenizer = self._loaded(transformers.AutoTokenizer)
        # RoBERTa's positions begin after that of its padding.
        unused = getattr(getattr(self._model, "embeddings", None), "padding_idx", -1) + 1
        limits = [self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", 0) - unused]
        most = min((limit for limit in limits if 0 < limit < _NO_LIMIT), default=None)
        if most and (recipe.max_tokens or 0) > most:
            raise InputError(f"it takes at most {most:,} tokens. Lower data.encoder_max_tokens.")
        self._limit = recipe.max_tokens or most or _USUAL_TOKENS
        self.preprocessing = [self._limit, sorted(self._tokenizer.get_vocab().items())]
        if rules := getattr(self._tokenizer, "backend_tokenizer", None):
            self.configuration = [self.configuration, rules.to_str(), self._tokenizer.truncation_side]

    def batches(self, examples: NDArray[Any], device: torch.device) -> Iterator[Batch]:
        """Texts of like length go together, so that little is padded."""
        tokens = self._tokens(examples.tolist(), self._limit + 1)
        cut = np.array([len(own) > self._limit for own in tokens])
        for row in np.flatnonzero(cut):  # again, since the last token may be a special one that must stay
            [tokens[row]] = self._tokens([examples[row]], self._limit)
        longest_first, start = np.argsort([-len(own) for own in tokens], kind="stable"), 0
        while start < len(tokens):
            length = len(tokens[longest_first[start]])
            rows = longest_first[start : (start := start + max(1, on(device, _TOKENS_AT_ONCE) // length))]
            ids = np.full((len(rows), length), self._tokenizer.pad_token_id or 0)
            mask = np.arange(length) < np.array([len(tokens[row]) for row in rows])[:, None]
            ids[mask] = np.concatenate([tokens[row] for row in rows])
            yield Batch(rows, [gpu.send(torch.tensor(part), device) for part in (ids, mask)], cut[rows])

    def _tokens(self, texts: list[str], most: int) -> list[list[int]]:
        found = self._tokenizer(texts, truncation=True, max_length=most)["input_ids"]
        return [own or [self._tokenizer.eos_token_id or 0] for own in found]  # GPT-2 has none for ""

    def features(self, inputs: list[Tensor]) -> Tensor:
        ids, mask = inputs
        hidden = {"output_hidden_states": self.recipe.layers > 1}
        output = self._model(input_ids=ids, attention_mask=mask.long(), **hidden)
        layers = torch.cat([*self._earlier(output), output.last_hidden_state], dim=2).float()
        return layers.masked_fill(~mask[..., None], 0).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def _plain(setting: Any) -> Any:
    """A processor's setting, whichever types this release of transformers keeps it in."""
    if isinstance(setting, list | tuple):
        return [float(value) for value in setting]
    if hasattr(setting, "get"):
        return [setting.get(key) for key in ("height", "width", "shortest_edge", "longest_edge")]
    return setting and float(setting)
