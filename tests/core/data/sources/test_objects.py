"""Data that Python code holds or returns."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, TensorDataset

from instaparam_core.config import DataConfig
from instaparam_core.data.sources import load_dataset
from instaparam_core.data.sources.objects import dataset_of_object
from instaparam_core.errors import InputError
from tests.core.data.sources.files import save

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


def test_tasks_are_a_third_value_or_a_list_of_datasets(capsys):
    third = both(lambda n: Examples(lambda i: (X[i], Y[i], Y[i] // 2), n))
    assert dataset_of_object(third).t_train.tolist() == [0, 0, 1, 1] * 2
    assert "third value is taken for its task" in capsys.readouterr().err
    assert dataset_of_object(([(X, Y), (X, Y)], [(X, Y), (X, Y)])).t_test.tolist() == [0] * 8 + [1] * 8
    assert (
        dataset_of_object(([tensors(8), tensors(4)], [tensors(4)] * 2)).t_train.tolist() == [0] * 8 + [1] * 4
    )


def test_names_of_classes_count_only_if_all_are_used():
    train, test = both(tensors)
    for train.classes, names in ((list("abcd"), "abcd"), (list("abcdef"), "0123")):
        assert dataset_of_object((train, test)).class_names == tuple(names)


def test_a_random_transform_is_applied_once_and_always_alike(capsys):
    noisy = both(lambda n: Examples(lambda i: (torch.rand(3, 5, 6), Y[i]), n))
    assert dataset_of_object(noisy).fingerprint() == dataset_of_object(noisy).fingerprint()
    assert "applied only once" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (tensors(8), "a TensorDataset is not training and test data"),
        ((tensors(8),) * 3, "a tuple of 3 is not training and test data"),
        (((X,), (X,)), "an example must be"),
        (both(lambda n: Examples(lambda i: {"photo": X[i], "y": 0}, n)), "This one has photo, y"),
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
    data = load_dataset(DataConfig(source="own_data.py:pets", path=str(tmp_path / "images")), tmp_path)
    assert data.class_names == ("cat", "dog")
    assert (data.x_train == X).all()
    assert (data.x_test == X).all()
    with pytest.raises(
        InputError, match=r"own_data:broken raised ZeroDivisionError.*\n.*own_data\.py:5: return 1 / 0"
    ):
        load_dataset(DataConfig(source="own_data:broken"), tmp_path)
