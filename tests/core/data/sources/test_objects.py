"""Data that Python code holds or returns."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, TensorDataset

from instaparam_core.config import DataConfig
from instaparam_core.data.sources import load_dataset, read_dataset
from instaparam_core.errors import InputError
from tests.core.data.sources.files import dataset_of_object, save

X = np.random.RandomState(0).randint(0, 256, (8, 5, 6, 3)).astype(np.uint8)
Y = np.arange(8) % 4


class Examples(Dataset):
    def __init__(self, example, count=8):
        self._example, self._count = example, count

    def __len__(self):
        return self._count

    def __getitem__(self, index):
        return self._example(index)


def both(make):
    return make(8), make(4)


def tensors(count):
    return TensorDataset(torch.from_numpy(X[:count]).permute(0, 3, 1, 2) / 255, torch.from_numpy(Y[:count]))


FORMS = {
    "Keras": ((X, Y), (X[:4], Y[:4])),
    "four arrays": (X, Y, X[:4], Y[:4]),
    "train_test_split": [X, X[:4], Y, Y[:4]],
    "named": {"X_train": X, "y_train": list(Y), "X_test": torch.from_numpy(X[:4]), "y_test": Y[:4]},
    "tensors from 0 to 1": both(tensors),
    "by split": {"train": tensors(8), "validation": (X[:4], Y[:4])},
    "PIL": both(lambda n: Examples(lambda i: (Image.fromarray(X[i]), int(Y[i])), n)),
    "dicts": both(lambda n: Examples(lambda i: {"img": X[i], "label": Y[i], "file": "a"}, n)),
    "with its index": both(lambda n: Examples(lambda i: (X[i], Y[i], i), n)),
    "with task 0": both(lambda n: Examples(lambda i: (X[i], Y[i], 0), n)),
    "with its path": both(lambda n: Examples(lambda i: (X[i], Y[i], f"{i}.png"), n)),
    "with a column of indices": (Examples(lambda i: (X[i], Y[i], i)), (X[:4], Y[:4], range(4))),
    "with a weight": both(lambda n: Examples(lambda i: (X[i], Y[i], 0.5 + Y[i]), n)),
    "index first": both(lambda n: Examples(lambda i: (i, Image.fromarray(X[i]), Y[i]), n)),
    "path first": both(lambda n: Examples(lambda i: (f"{i}.png", X[i], Y[i]), n)),
    "lists": both(lambda n: (list(torch.from_numpy(X[:n])), Y[:n].tolist())),
    "nested lists": both(lambda n: (X[:n].tolist(), Y[:n].tolist())),
    "CIFAR-100 from a hub": both(
        lambda n: Examples(lambda i: {"img": X[i], "fine_label": Y[i], "coarse_label": 0}, n)
    ),
    "pairs with one-hot labels": both(lambda n: list(zip(X[:n], np.eye(4)[Y], strict=False))),
    "a list of pairs": both(lambda n: list(zip(X[:n], Y, strict=False))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_data(form):
    data = dataset_of_object(FORMS[form])
    for found, wanted in ((data.x_train, X), (data.y_train, Y), (data.x_test, X[:4]), (data.y_test, Y[:4])):
        np.testing.assert_array_equal(found, wanted, strict=True)
    assert data.task_count is None


@pytest.mark.parametrize(
    "make", [lambda n: Examples(lambda i: (X[i], Y[i], Y[i] // 2), n), lambda n: (X[:n], Y[:n], Y[:n] // 2)]
)
def test_a_third_value_is_the_task_only_if_the_spec_says_so(make):
    with pytest.raises(InputError, match=r"could be one of 2 tasks.*scenario: given.*scenario: split"):
        dataset_of_object(both(make))
    given = dataset_of_object(both(make), scenario="given")
    assert given.t_train.tolist() == [0, 0, 1, 1] * 2
    named = both(lambda n: Examples(lambda i: {"x": X[i], "y": Y[i], "task": Y[i] // 2}, n))
    assert given.fingerprint() == dataset_of_object(named).fingerprint()
    assert dataset_of_object(both(make), scenario="split").task_count is None


def test_tasks_may_be_a_list_of_datasets():
    assert dataset_of_object(([(X, Y), (X, Y)], [(X, Y), (X, Y)])).t_test.tolist() == [0] * 8 + [1] * 8
    assert (
        dataset_of_object(([tensors(8), tensors(4)], [tensors(4)] * 2)).t_train.tolist() == [0] * 8 + [1] * 4
    )


def test_names_of_classes_count_only_if_all_are_used():
    train, test = both(tensors)
    for train.classes, names in ((list("abcd"), "abcd"), (list("abcdef"), "0123")):
        assert dataset_of_object((train, test)).class_names == tuple(names)


@pytest.mark.parametrize("split", [0, 1])
def test_random_augmentation_is_refused_whatever_generator_it_uses(split):
    generator, splits = np.random.default_rng(0), list(both(tensors))
    splits[split] = Examples(lambda i: (X[i, ::-1] if generator.random() < 0.5 else X[i], Y[i]))
    with pytest.raises(InputError, match="other images each time"):
        dataset_of_object(splits)


def test_four_arrays_are_paired_by_which_hold_labels():
    features, one_hot = np.random.RandomState(0).rand(8, 4).astype(np.float32), np.eye(4)[Y]
    for given in ((features, one_hot, features, one_hot), (features, features, one_hot, one_hot)):
        data = dataset_of_object(given)
        assert (data.x_test.tolist(), data.y_train.tolist()) == (features.tolist(), Y.tolist())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (tensors(8), "a TensorDataset is not training and test data"),
        ((tensors(8),) * 5, "a tuple of 5 is not training and test data"),
        (((X,), (X,)), "an example must be"),
        (both(lambda n: Examples(lambda i: {"photo": X[i], "y": 0}, n)), "This one has photo, y"),
        ((np.eye(4)[Y],) * 4, "both the second and the third could be the training labels"),
        (([(X, Y), (X / 255, Y)],) * 2, "task 2 is float64 .* and task 1 uint8"),
        (((X[:2], np.array(["a", None])),) * 2, "entry 1 of a column is None"),
        ((X, Y), "a ndarray is not a split with its labels"),
        (both(lambda n: DataLoader(tensors(n))), "Give its .dataset"),
        (both(lambda n: Examples(lambda i: X[i], n)), r"an example must be \(x, y\)"),
        (both(lambda n: Examples(lambda i: (X[i, : 4 + i % 2], 0), n)), "example 1 is .* Give all one size"),
        (both(lambda _: Examples(lambda i: (X[i], 0), 10**13)), "examples would take"),
    ],
)
def test_what_is_not_data_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        dataset_of_object(given)


def test_a_function_beside_the_spec_may_return_torchvisions_data_sets(tmp_path):
    for index, image in enumerate(X):
        save(Image.fromarray(image), tmp_path / "images" / ("cat", "dog")[index // 4] / f"{index}.png")
    (tmp_path / "own_data.py").write_text(
        "from torchvision import datasets, transforms\n"
        "def pets(path):\n"
        "    return datasets.ImageFolder(path, transforms.ToTensor()), datasets.ImageFolder(path)\n"
        "def broken():\n"
        "    return 1 / 0\n"
    )
    data = read_dataset(DataConfig(source="own_data.py:pets", path=str(tmp_path / "images")), tmp_path)
    assert data.class_names == ("cat", "dog")
    assert (data.x_train == X).all()
    assert (data.x_test == X).all()
    with pytest.raises(
        InputError, match=r"own_data:broken raised ZeroDivisionError.*\n.*own_data\.py:5: return 1 / 0"
    ):
        load_dataset(DataConfig(source="own_data:broken"), tmp_path)
