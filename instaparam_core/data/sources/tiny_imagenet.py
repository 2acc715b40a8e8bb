"""Tiny-ImageNet-200, as its archive unpacks."""

from dataclasses import replace
from pathlib import Path

from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources.checks import listing, require_same_classes
from instaparam_core.data.sources.decoding import Shape
from instaparam_core.data.sources.directories import files_below, images_by_class
from instaparam_core.data.sources.image_files import ImageFiles
from instaparam_core.errors import InputError

_NAME = "tiny-imagenet-200"
_URL = f"http://cs231n.stanford.edu/{_NAME}.zip"
_ANNOTATIONS = Path("val", "val_annotations.txt")
_SHAPE = Shape(64, 64, 3)
_UNPACK_AGAIN = f"Unpack {_NAME}.zip again."


def load_tiny_imagenet(path: Path, config: DataConfig) -> Dataset:
    """`path` is the data set's folder or its parent. The test set is `val/`, since `test/` has no labels."""
    root = _find_root(path.absolute())
    train, test = images_by_class(root / "train"), _annotated_images(root / _ANNOTATIONS)
    require_same_classes({str(root / "train"): train, str(root / "val"): test}, "images")
    dataset = ImageFiles.by_class({"train": train, "test": test}).load(config, _SHAPE)
    return replace(dataset, written_labels=())  # loaders number its classes, and do not pass on their ids


def _find_root(path: Path) -> Path:
    for root in (path / _NAME, path):
        try:
            if (root / _ANNOTATIONS).is_file():
                return root
        except OSError as error:
            raise InputError(f"{root}: {error.strerror}. Check data.path and its permissions.") from error
    parent = path.parent if path.name == _NAME else path
    raise InputError(
        f"{path}: Tiny-ImageNet is not there. Fetch {_URL} and unzip it in {parent}, "
        f"so that {parent / _NAME / _ANNOTATIONS} exists. Or set data.path to your copy."
    )


def _annotated_images(annotations: Path) -> dict[str, list[Path]]:
    """Images are found by name, since many people have sorted their `val/` into class folders."""
    files = {file.name: file for file in files_below(annotations.parent)}
    wnids = _read_annotations(annotations)
    if missing := [name for name in wnids if name not in files]:
        raise InputError(f"{annotations} lists images that are missing: {listing(missing)}. {_UNPACK_AGAIN}")
    classes: dict[str, list[Path]] = {}
    for name, wnid in sorted(wnids.items()):
        classes.setdefault(wnid, []).append(files[name])
    return classes


def _read_annotations(annotations: Path) -> dict[str, str]:
    """The WordNet id of each image, by the name of its file."""
    try:
        lines = annotations.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise InputError(f"{annotations}: {error.strerror}. Check its permissions.") from error
    wnids = {}
    for number, line in enumerate(lines, start=1):
        match line.split():
            case [name, wnid, *_]:
                wnids[name] = wnid
            case [_]:
                raise InputError(f"{annotations}:{number}: expected an image and its class. {_UNPACK_AGAIN}")
    return wnids
