"""Parts of a data set that each number their classes."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, random_split
from torchvision.datasets import ImageFolder

from instaparam_core.errors import InputError
from tests.core.data.sources.files import dataset_of_object, levels, plain, save


@pytest.fixture
def folder(tmp_path):
    """Classes are named by letters, and an image's grey level is the code of its letter."""

    def make(names, kind=ImageFolder, **options):
        for name in names:
            for number in range(2):
                save(plain(ord(name), "L"), tmp_path / names / name / f"{number}.png")
        return kind(tmp_path / names, **options)

    return make


class Listing(Dataset):
    """It lists `classes`, and has one image of each in `shown`."""

    def __init__(self, classes, shown=None, target_transform=None):
        self.classes, self._shown, self.target_transform = list(classes), shown or classes, target_transform

    def __len__(self):
        return len(self._shown)

    def __getitem__(self, index):
        label = self.classes.index(self._shown[index])
        return plain(ord(self._shown[index]), "L"), (self.target_transform or int)(label)


class Hub:
    """As a Dataset of Hugging Face's."""

    def __init__(self, names, shown):
        self.features = {"image": None, "label": SimpleNamespace(names=list(names))}
        self._rows = [{"image": plain(ord(name), "L"), "label": names.index(name)} for name in shown]

    def __len__(self):
        return len(self._rows)

    def __getitem__(self, index):
        return self._rows[index]


class Wrapper(Dataset):
    def __init__(self, inner, order=None):
        self.inner, self._order = inner, order or range(len(inner))

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[self._order[index]]


class Renumbered(ImageFolder):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image, "dcba".index(self.classes[label])


def categorical(categories):
    return [np.asarray(plain(ord(name), "L")) for name in "abc"], pd.Categorical([*"abc"], [*categories])


def with_mapping(dataset, class_to_idx):
    dataset.class_to_idx = class_to_idx
    return dataset


def with_names(names):
    return {"x": [np.asarray(plain(ord(n), "L")) for n in names], "y": range(len(names)), "classes": [*names]}


NAMED = {
    "a folder for each task": lambda f: ([f("ab"), f("cd")], [f("ab"), f("cd")]),
    "joined": lambda f: (f("cd") + f("ab"), f("abcd")),
    "subsets": lambda f: (Subset(f("abc"), [2, 3, -1]), Subset(f("bcd"), torch.tensor([2, 0]))),
    "split at random": lambda f: (ConcatDataset(random_split(f("ab") + f("cd"), [5, 3])), f("abcd")),
    "wrapped": lambda f: (Wrapper(f("cd") + f("ab")), Wrapper(f("abcd"))),
    "labels as tensors": lambda f: ([f(n, target_transform=torch.tensor) for n in ("ab", "cd")], f("abcd")),
    "renumbered by a transform": lambda f: ([f("ab"), f("cd", target_transform=lambda y: y + 2)], f("abcd")),
    "renumbered by a subclass": lambda f: ([f("ab", Renumbered), f("cd", Renumbered)], f("abcd", Renumbered)),
    "a mapping that changes no label": lambda f: (
        Subset(f("abc"), [2, 4]),
        with_mapping(f("bc"), {"a": 0, "b": 1, "c": 2}),
    ),
    "lists in two orders": lambda _: (Listing("abc"), Listing("cab", target_transform=torch.tensor)),
    "class_to_idx": lambda _: (Listing("abc"), with_mapping(Listing("cab"), {"a": 1, "b": 2, "c": 0})),
    "a hub's features": lambda _: ([Hub("abx", "ab"), Hub("cd", "cd")], Hub("dcba", "abcd")),
    "categoricals": lambda _: (categorical("cba"), categorical("abcd")),
    "dicts": lambda _: (with_names("abc"), with_names("cba")),
}


@pytest.mark.parametrize("form", NAMED)
def test_every_image_gets_the_name_of_its_class(folder, form):
    data = dataset_of_object(NAMED[form](folder))
    for x, y in ((data.x_train, data.y_train), (data.x_test, data.y_test)):
        assert [data.class_names[label] for label in y] == list(map(chr, levels(x)))


def test_the_training_data_orders_the_classes(folder):
    assert dataset_of_object((Listing("cab"), Listing("abc"))).class_names == tuple("cab")
    whole = folder("abc")
    assert dataset_of_object((Subset(whole, [4]) + Subset(whole, [2, 0]), whole)).y_train.tolist() == [
        2,
        1,
        0,
    ]
    assert dataset_of_object((folder("abcd", Renumbered),) * 2).class_names == tuple("dcba")


@pytest.mark.parametrize(
    ("make", "labels"),
    [
        (lambda f: f("abcd", target_transform=lambda y: y % 2), [0, 0, 1, 1] * 2),
        (lambda _: Listing("?abc", "abc", target_transform=lambda y: y - 1), [0, 1, 2]),
        (lambda f: Wrapper(f("ab"), [0, 2, 1, 3]), [0, 1, 0, 1]),
    ],
    ids=["merged", "names to spare", "in another order"],
)
def test_labels_that_the_names_do_not_describe_keep_their_numbers(folder, make, labels):
    data = dataset_of_object((make(folder), make(folder)))
    assert [data.class_names[label] for label in data.y_test] == list(map(str, labels))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda f: (f("abc"), f("bcd")), "training data has no examples of class d"),
        (
            lambda f: [f(names, target_transform=lambda y: y + 1) for names in ("abc", "bcd")],
            "class b has the label 2 in the training data, but 1 in the test data",
        ),
        (
            lambda f: ([f(names, target_transform=lambda y: y + 1) for names in ("ab", "cd")],) * 2,
            "label 1 is class a in one part of the data, and c in another",
        ),
        (lambda _: (Listing("abc", "ab"), Listing("bac", "ab")), "names cannot decide"),
        (lambda _: (Listing("ab"), Listing("ba", target_transform=lambda y: 1 - y)), "names cannot decide"),
    ],
)
def test_what_names_cannot_settle_is_refused(folder, make, message):
    with pytest.raises(InputError, match=message):
        dataset_of_object(make(folder))


def test_the_labels_are_remembered_as_the_data_has_them():
    x, y = np.arange(6.0)[:, None], np.array([7, 1, 5] * 2)
    arrays = {"x_train": x, "y_train": y, "x_test": x, "y_test": y}
    for names in ({}, {"classes": [*"abc"]}, {"classes_train": [*"abc"]}):
        assert dataset_of_object(arrays | names).class_labels == ("1", "5", "7")
    assert dataset_of_object(((x, [*"bab"] * 2),) * 2).class_labels == ("a", "b")
