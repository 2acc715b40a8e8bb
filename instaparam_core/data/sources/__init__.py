"""Reads each source of data into a `Dataset`."""

from dataclasses import replace
from pathlib import Path

from instaparam_core.config import IN_MEMORY, SCRIPTS_OWN, DataConfig
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources.checks import NO_IMAGE_SIZE
from instaparam_core.data.sources.digits import load_digits
from instaparam_core.data.sources.downloads import load_download
from instaparam_core.data.sources.folder import load_folder
from instaparam_core.data.sources.npz import load_npz
from instaparam_core.data.sources.overlap import require_separate_splits
from instaparam_core.data.sources.text import load_text
from instaparam_core.data.sources.tiny_imagenet import load_tiny_imagenet
from instaparam_core.errors import InputError
from instaparam_core.project import Project

_DEFAULT_PATH = "~/data"


def load_dataset(config: DataConfig, project_folder: Path | None = None) -> Dataset:
    """The data set that `config` names. Raises `InputError` if it is missing, broken or too large.

    It has its own tasks, if there are any, unless `config` asks for another scenario. It has its own
    validation split, if there is one, unless `config` sets a fraction.
    """
    if config.source == SCRIPTS_OWN:
        return Dataset.empty()
    dataset = read_dataset(config, project_folder)
    if config.function or config.source in (IN_MEMORY, "folder", "npz", "text"):
        require_separate_splits(dataset)
    return dataset


def read_dataset(config: DataConfig, project_folder: Path | None = None) -> Dataset:
    """As `load_dataset`, without looking for examples that are in two splits."""
    from_python = config.function or config.source == IN_MEMORY
    if config.image_size is not None and config.source != "folder" and not from_python:
        raise InputError(NO_IMAGE_SIZE)
    dataset = _load(config, project_folder)
    if config.kind == "features" and dataset.has_images:
        raise InputError("data.kind: this data is images. Leave the key out, or give arrays of features.")
    if config.kind and dataset.kind == "text":
        raise InputError("data.kind: this data is texts. Leave the key out.")
    has_other_tasks = dataset.t_train is not None and not config.takes_given_tasks
    return replace(dataset, t_train=None, t_test=None) if has_other_tasks else dataset


def _load(config: DataConfig, project_folder: Path | None) -> Dataset:
    match config.source:
        case "digits":
            return load_digits()
        case "mnist" | "fashion_mnist" | "cifar10" | "cifar100":
            return load_download(config.source, _expand(config.path or _DEFAULT_PATH))
        case "tiny_imagenet":
            return load_tiny_imagenet(_expand(config.path or _DEFAULT_PATH), config)
        case "folder":
            return load_folder(_own_path(config, "the folder that holds train/ and test/"), config)
        case "npz":
            return load_npz(_own_path(config, "the .npz file"), config)
        case "text":
            return load_text(_own_path(config, "the folder that holds train.csv and test.csv"), config)
    from instaparam_core.data.sources import objects  # the only one that needs torch

    if config.source == IN_MEMORY:
        return objects.load_held(config)
    path = config.path and str(_expand(config.path))
    return objects.load_function(config, path, Project(project_folder))


def _own_path(config: DataConfig, what: str) -> Path:
    if not config.path:
        raise InputError(f"data.path: {config.source} needs a path. Set it to {what}.")
    return _expand(config.path)


def _expand(path: str) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(f"data.path: {path} names no known home folder. Give the full path.") from None
