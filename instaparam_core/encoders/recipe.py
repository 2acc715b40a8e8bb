"""Says which encoder is meant, and how stored examples become its input."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from instaparam_core.config import HUBS, DataConfig, Kind, Precision, Preprocessing
from instaparam_core.data.dataset import Dataset
from instaparam_core.stream_info import StreamInfo


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Plain values, so that it can be sent to a worker and kept in an export."""

    name: str
    """timm:NAME, hf:NAME or module:function."""
    preprocessing: Preprocessing = "own"
    precision: Precision = "float32"
    layers: int = 1
    mirror: bool = False
    max_tokens: int | None = None

    kind: Kind
    shape: tuple[int, ...]
    """Of one stored example. It is empty for a text."""
    dtype: str
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    """An image becomes (pixels - mean) / std. For `data.encoder`, that makes black 0 and white 1."""
    info: StreamInfo
    """What a user's function is given."""

    @classmethod
    def of(cls, data: DataConfig, dataset: Dataset, **others: Any) -> Self:
        """That of `data.encoder`, unless `others` has a name."""
        keys = ("preprocessing", "precision", "layers", "mirror", "max_tokens")
        given = {key: value for key in keys if (value := getattr(data, f"encoder_{key}")) is not None}
        x = dataset.x_train
        stored: dict[str, Any] = {"kind": dataset.kind, "shape": x.shape[1:], "dtype": x.dtype.name}
        stored["name"] = data.encoder
        return cls(**stored | given | others)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        info: Any = StreamInfo(**values["info"])
        return cls(**values | {"info": info})

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the features, besides the network itself."""
        return {key: value for key, value in asdict(self).items() if key not in ("name", "info")}

    @property
    def is_users(self) -> bool:
        return not self.name.startswith(HUBS)

    def __str__(self) -> str:
        unusual = [
            *["plain preprocessing"] * (self.preprocessing == "plain"),
            *["bfloat16"] * (self.precision == "bfloat16"),
            *[f"{self.layers} layers"] * (self.layers > 1),
            *["mirrored"] * self.mirror,
        ]
        return self.name + (f" ({', '.join(unusual)})" if unusual else "")
