"""Reads each source of data into a `Dataset`."""

from pathlib import Path

from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources.digits import load_digits
from instaparam_core.data.sources.npz import load_npz
from instaparam_core.errors import InputError

__all__ = ["load_dataset"]


def load_dataset(config: DataConfig) -> Dataset:
    """The data set that `config` names. Raises `InputError` if it is missing, broken or too large."""
    if config.source == "digits":
        return load_digits()
    if config.source == "npz" and config.path:
        return load_npz(Path(config.path).expanduser())
    raise InputError(f"data.source: cannot read {config.source} from {config.path}.")
