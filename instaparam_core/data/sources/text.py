"""A folder whose `train.csv` and `test.csv`, or files of JSON Lines, hold labelled texts."""

from pathlib import Path

from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources.arrays import dataset_of, divided
from instaparam_core.data.sources.checks import listing
from instaparam_core.data.sources.directories import files_in
from instaparam_core.data.sources.lists import TEXTS, find_lists, names_of, read_lists
from instaparam_core.errors import InputError

_WHERE = "Set data.path to the folder that holds train.csv and test.csv, or train.jsonl and test.jsonl."


def load_text(root: Path, config: DataConfig) -> Dataset:
    if root.is_file():
        raise InputError(f"{root}: this is a file. {_WHERE}")
    files = files_in(root)
    try:
        lists = find_lists(files, TEXTS, validation=config.takes_given_validation)
    except InputError as error:
        raise InputError(f"{root}: {error}") from None
    if lists is None:
        found = listing(file.name for file in files) or "no file"
        raise InputError(f"{root}: expected lists named train and test (or val), but found {found}. {_WHERE}")
    arrays = read_lists(lists, TEXTS)
    try:
        return divided(dataset_of(arrays), arrays, config)
    except InputError as error:
        raise InputError(f"{names_of(lists)}: {error}") from None
