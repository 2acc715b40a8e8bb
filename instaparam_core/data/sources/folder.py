"""A folder of `train/<class>/` and `test/<class>/`, one such folder for each task, or one with lists."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources.arrays import divided, with_groups_of
from instaparam_core.data.sources.checks import WITHOUT_OWN_VALIDATION, listing, note, require_same_classes
from instaparam_core.data.sources.decoding import SUFFIXES
from instaparam_core.data.sources.directories import files_in, images_by_class, subfolders
from instaparam_core.data.sources.image_files import ImageFiles
from instaparam_core.data.sources.lists import (
    IMAGES,
    find_lists,
    has_labels,
    list_of,
    names_of,
    read_groups,
    read_list,
    read_lists,
)
from instaparam_core.data.sources.synonyms import find_splits, split_among, validation_among
from instaparam_core.data.sources.tasks import in_counting_order, with_tasks
from instaparam_core.errors import InputError

_Splits = dict[str, Path]
"""The folders or lists of `train`, `test` and perhaps `val`."""


def load_folder(root: Path, config: DataConfig) -> Dataset:
    """Reads the images as squares of side `image_size` or, without one, at their commonest size."""
    root = root.absolute()
    files = files_in(root)
    try:
        lists = find_lists(files, IMAGES, validation=config.takes_given_validation)
    except InputError as error:
        raise InputError(f"{root}: {error}") from None
    if lists is None or _are_class_folders(root, lists, config):
        return _load_class_folders(root, config)
    arrays = read_lists(lists, IMAGES)
    try:
        listed = ImageFiles.of(arrays)
    except InputError as error:
        raise InputError(f"{names_of(lists)}: {error}") from None
    return divided(listed.load(config), arrays, config)


def _are_class_folders(root: Path, lists: _Splits, config: DataConfig) -> bool:
    """Lists must agree with class folders, and count only if they alone have a validation split."""
    splits = _find_splits(root, config)
    if splits is None:
        return any(_find_splits(folder, config) for folder in subfolders(root).values())
    if any(len(subfolders(splits[split])) < 2 for split in ("train", "test")):
        return False
    if has_labels(lists["train"], IMAGES):
        _require_agreement(lists["train"], splits["train"])
    return "val" in splits or "val" not in lists


def _require_agreement(file: Path, train: Path) -> None:
    columns = read_list(file, IMAGES)
    pairs = {
        (Path(path).relative_to(train).parts[0], str(label))
        for path, label in zip(columns["x"], columns["y"], strict=True)
        if Path(path).is_relative_to(train)
    }
    if not len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}):
        raise InputError(
            f"{file}: its labels are not the classes that the folders in {train} make. To use the folders, "
            f"move the file away. To use the list, rename {train.name}/, and the paths with it."
        )


def _load_class_folders(root: Path, config: DataConfig) -> Dataset:
    of_tasks = _tasks(root, config)
    beside = [files_in(home) for home in {root, *(folders["train"].parent for folders in of_tasks)}]
    if config.takes_given_validation and "val" not in of_tasks[0]:
        _refuse_a_validation_list(beside, of_tasks[0]["test"])
    merged, tasks = dict[str, dict[str, list[Path]]](), dict[str, dict[str, list[int]]]()
    for number, folders in enumerate(of_tasks):
        splits = {split: _classes_in(folder, split) for split, folder in folders.items()}
        require_same_classes({str(folders[split]): classes for split, classes in splits.items()}, "images")
        for split, classes in splits.items():
            for name, own in classes.items():
                merged.setdefault(split, {}).setdefault(name, []).extend(own)
                tasks.setdefault(split, {}).setdefault(name, []).extend([number] * len(own))
    files = ImageFiles.by_class(merged)
    numbers = {split: np.concatenate([own[n] for n in files.classes]) for split, own in tasks.items()}
    dataset = with_tasks(files.load(config), numbers)
    lists = [file for others in beside if (file := list_of("train", others))]
    return dataset if dataset.own_validation else _with_listed_groups(dataset, files.train, lists)


def _refuse_a_validation_list(beside: list[list[Path]], test: Path) -> None:
    """One that only describes the folder which serves as test data is harmless."""
    for file in filter(None, (list_of("val", files) for files in beside)):
        if has_labels(file, IMAGES) and split_among([test.name], "val") is None:
            raise InputError(
                f"{file}: it lists a validation split, but the other splits are class folders. Move its "
                f"images to val/<class>/, or list all three splits. {WITHOUT_OWN_VALIDATION}"
            )


def _with_listed_groups(dataset: Dataset, images: Sequence[Path], lists: list[Path]) -> Dataset:
    groups = {image: group for file in lists for image, group in read_groups(file).items()}
    if not groups:
        return dataset
    if not any(own := [groups.get(Path(os.path.normpath(image)), "") for image in images]) and any(
        groups.values()
    ):
        raise InputError(
            f"{lists[0]}: it names groups, but for none of the training images, such as {images[0]}."
        )
    return with_groups_of(dataset, {"g_train": np.array(own)})


def _classes_in(folder: Path, split: str) -> dict[str, list[Path]]:
    try:
        return images_by_class(folder)
    except InputError as error:
        raise InputError(f"{error} {WITHOUT_OWN_VALIDATION}" if split == "val" else str(error)) from None


def _tasks(root: Path, config: DataConfig) -> list[_Splits]:
    """Unless tasks are asked for, train/a/b/ holds images of class a."""
    found = subfolders(root)
    if (splits := _find_splits(root, config)) and config.scenario != "given":
        if config.takes_given_tasks and _could_hold_tasks(splits["train"], splits["test"]):
            raise InputError(
                f"{splits['train']}: its folders hold only folders, so they could be tasks or classes. If "
                "they are tasks, set data.scenario: given. If they are classes, set data.scenario: split."
            )
        return [splits]
    if splits:
        inner = {split: subfolders(folder) for split, folder in splits.items()}
        for split, own in inner.items():
            if unmatched := inner["train"].keys() ^ own.keys():
                raise InputError(
                    f"{root}: task {listing(sorted(unmatched))} is in one split only, of "
                    f"{splits['train'].name} and {splits[split].name}. Add it to both."
                )
        names = sorted(inner["train"], key=in_counting_order)
        return [{split: own[name] for split, own in inner.items()} for name in names]
    tasks = {name: _find_splits(found[name], config) for name in sorted(found, key=in_counting_order)}
    if len(tasks) < 2 or not any(tasks.values()):
        raise InputError(
            f"{root}: expected the folders train and test (or val), but found {listing(found) or 'none'}. "
            "Set data.path to the folder that holds train/<class>/ and test/<class>/."
        )
    if lacking := [name for name, splits in tasks.items() if splits is None]:
        raise InputError(f"{root}: each folder is a task, but {listing(lacking)} lacks train/ or test/.")
    if 0 < len(lacking := [name for name, own in tasks.items() if own and "val" not in own]) < len(tasks):
        raise InputError(
            f"{root}: {listing(lacking)} lacks val/, which other tasks have. Add it. {WITHOUT_OWN_VALIDATION}"
        )
    return [splits for splits in tasks.values() if splits]


def _could_hold_tasks(train: Path, test: Path) -> bool:
    """Whether both splits have the same folders two levels down, and no image above them."""
    layouts: list[dict[str, set[str]]] = [{}, {}]
    for layout, split in zip(layouts, (train, test), strict=True):
        for name, folder in subfolders(split).items():
            if any(file.suffix.lower() in SUFFIXES for file in files_in(folder)):
                return False
            layout[name] = set(subfolders(folder))
    return layouts[0] == layouts[1] and len(layouts[0]) > 1 and min(map(len, layouts[0].values())) > 1


def _find_splits(root: Path, config: DataConfig) -> _Splits | None:
    found = subfolders(root)
    try:
        if (names := find_splits(found)) is None:
            return None
        train, others = names
        test = next((name for name in others if subfolders(found[name])), others[0])  # a contest's has none
        validation = validation_among(others, test) if config.takes_given_validation else None
    except InputError as error:
        raise InputError(f"{root}: {error}") from None
    for other in (name for name in others if name not in (test, validation)):
        source = validation or train
        note(f"{found[other]} is not read: {test} is the test data, and validation comes from {source}.")
    chosen = {"train": train, "test": test, "val": validation}
    return {split: found[name] for split, name in chosen.items() if name}
