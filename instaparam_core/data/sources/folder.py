"""A folder of `train/<class>/` and `test/<class>/`, one such folder for each task, or one with lists."""

from pathlib import Path

import numpy as np

from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources.arrays import with_tasks_of
from instaparam_core.data.sources.checks import listing, note, require_same_classes
from instaparam_core.data.sources.csv_lists import find_lists, has_paths_and_labels, read_list, read_lists
from instaparam_core.data.sources.decoding import SUFFIXES
from instaparam_core.data.sources.directories import files_in, images_by_class, subfolders
from instaparam_core.data.sources.image_files import ImageFiles
from instaparam_core.data.sources.synonyms import find_splits
from instaparam_core.data.sources.tasks import in_counting_order, with_tasks
from instaparam_core.errors import InputError

_Splits = tuple[Path, Path]


def load_folder(root: Path, config: DataConfig) -> Dataset:
    """Reads the images as squares of side `image_size` or, without one, at their commonest size."""
    root = root.absolute()
    if (lists := _find_lists(root)) is None:
        return _load_class_folders(root, config)
    arrays = read_lists(*lists)
    try:
        listed = ImageFiles.of(arrays)
    except InputError as error:
        raise InputError(f"{lists[0]} and {lists[1].name}: {error}") from None
    dataset = listed.load(config)
    return with_tasks_of(dataset, arrays) if config.takes_given_tasks else dataset


def _find_lists(root: Path) -> _Splits | None:
    """Class folders count for more than lists, which must then agree with them."""
    files = files_in(root)
    try:
        lists = find_lists(files)
    except InputError as error:
        raise InputError(f"{root}: {error}") from None
    if lists is None:
        return None
    splits = _find_splits(root)
    if splits is None:
        return None if any(map(_find_splits, subfolders(root).values())) else lists
    if any(len(subfolders(split)) < 2 for split in splits):
        return lists
    if has_paths_and_labels(lists[0]):
        _require_agreement(lists[0], splits[0])
    return None


def _require_agreement(file: Path, train: Path) -> None:
    columns = read_list(file)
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
    train, test, tasks = dict[str, list[Path]](), dict[str, list[Path]](), dict[Path, int]()
    for number, folders in enumerate(_tasks(root, config)):
        splits = {str(folder): images_by_class(folder) for folder in folders}
        require_same_classes(splits)
        for merged, classes in zip((train, test), splits.values(), strict=True):
            for name, own in classes.items():
                merged.setdefault(name, []).extend(own)
                tasks |= dict.fromkeys(own, number)
    files = ImageFiles.by_class(train, test)
    t_train, t_test = (np.array([tasks[file] for file in split]) for split in (files.train, files.test))
    return with_tasks(files.load(config), t_train, t_test)


def _tasks(root: Path, config: DataConfig) -> list[_Splits]:
    """Unless tasks are asked for, train/a/b/ holds images of class a."""
    found = subfolders(root)
    if (splits := _find_splits(root)) and config.scenario != "given":
        if config.takes_given_tasks and _could_hold_tasks(*splits):
            raise InputError(
                f"{splits[0]}: its folders hold only folders, so they could be tasks or classes. If they are "
                "tasks, set data.scenario: given. If they are classes, set data.scenario: split."
            )
        return [splits]
    if splits:
        train, test = map(subfolders, splits)
        if unmatched := train.keys() ^ test.keys():
            raise InputError(
                f"{root}: task {listing(sorted(unmatched))} is in one split only. Add it to both."
            )
        return [(train[name], test[name]) for name in sorted(train, key=in_counting_order)]
    tasks = {name: _find_splits(found[name]) for name in sorted(found, key=in_counting_order)}
    if len(tasks) < 2 or not any(tasks.values()):
        raise InputError(
            f"{root}: expected the folders train and test (or val), but found {listing(found) or 'none'}. "
            "Set data.path to the folder that holds train/<class>/ and test/<class>/."
        )
    if lacking := [name for name, splits in tasks.items() if splits is None]:
        raise InputError(f"{root}: each folder is a task, but {listing(lacking)} lacks train/ or test/.")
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


def _find_splits(root: Path) -> _Splits | None:
    found = subfolders(root)
    try:
        names = find_splits(found)
    except InputError as error:
        raise InputError(f"{root}: {error}") from None
    if names is None:
        return None
    tests = [found[name] for name in names[1]]
    test = next(filter(subfolders, tests), tests[0])  # a contest's test/ has no labels
    for other in tests:
        if other != test:
            note(f"{other} is not read: {test.name} is the test data, and validation comes from train.")
    return found[names[0]], test
