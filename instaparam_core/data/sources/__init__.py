"""Reads each source of data into a `Dataset`."""

from pathlib import Path

from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources.digits import load_digits
from instaparam_core.data.sources.downloads import load_download
from instaparam_core.data.sources.folder import load_folder
from instaparam_core.data.sources.npz import load_npz
from instaparam_core.data.sources.tiny_imagenet import load_tiny_imagenet
from instaparam_core.errors import InputError

_DEFAULT_PATH = "~/data"


def load_dataset(config: DataConfig) -> Dataset:
    """The data set that `config` names. Raises `InputError` if it is missing, broken or too large."""
    if config.image_size is not None and config.source != "folder":
        raise InputError(f"data.image_size: only folder scales its images, not {config.source}. Remove it.")
    match config.source:
        case "digits":
            return load_digits()
        case "mnist" | "fashion_mnist" | "cifar10" | "cifar100":
            return load_download(config.source, _expand(config.path or _DEFAULT_PATH))
        case "tiny_imagenet":
            return load_tiny_imagenet(_expand(config.path or _DEFAULT_PATH))
        case "folder":
            return load_folder(_own_path(config, "the folder that holds train/ and test/"), config.image_size)
        case "npz":
            return load_npz(_own_path(config, "the .npz file"))


def _own_path(config: DataConfig, what: str) -> Path:
    if not config.path:
        raise InputError(f"data.path: {config.source} needs a path. Set it to {what}.")
    return _expand(config.path)


def _expand(path: str) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(f"data.path: {path} names no known home folder. Give the full path.") from None
