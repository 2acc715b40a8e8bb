"""Copies of an image stay on one side of the validation split."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from instaparam_core.config import DataConfig
from instaparam_core.data import dataset as dataset_module
from instaparam_core.data.dataset import Dataset
from instaparam_core.errors import InputError
from instaparam_core.scenarios.splits import split_into_tasks
from sweep.store.migrate.format_2_training import is_split_otherwise as copies_moved

ROWS = np.arange(400)


def showing(images, labels=ROWS // 100, tasks=None, shape=(4, 4, 1)):
    """Rows with the same number in `images` are copies."""
    x = np.multiply.outer(images, np.ones(shape)).astype(np.float32)
    x.flags.writeable = False
    names = tuple(map(str, range(labels.max() + 1)))
    kind = "images" if len(shape) == 3 else "features"
    return Dataset(
        kind=kind,
        x_train=x,
        y_train=labels,
        x_test=x,
        y_test=labels,
        class_names=names,
        t_train=tasks,
        t_test=tasks,
    )


def config(**settings):
    return DataConfig(source="npz", **{"tasks": 2} | settings)


def sides(dataset, **settings):
    """The rows that any task trains on, and those that any holds out."""
    tasks = split_into_tasks(dataset, config(**settings))
    return [
        np.concatenate([getattr(task, side) for task in tasks]) % len(dataset.y_train)
        for side in ("train", "validation")
    ]


def shuffled_class(label):
    return np.random.RandomState(label).permutation(ROWS[100 * label : 100 * label + 100])


def test_without_copies_each_class_holds_out_the_start_of_its_shuffle():
    first = split_into_tasks(showing(ROWS), config(samples_per_task=30))[0]
    in_turn = np.stack([shuffled_class(0), shuffled_class(1)], axis=1).ravel().tolist()
    assert (first.validation.tolist(), first.train.tolist()) == (in_turn[:20], in_turn[20:50])
    assert first.available == 180
    assert not copies_moved(showing(ROWS), config())


@pytest.mark.parametrize(
    ("images", "data", "settings"),
    [
        (ROWS // 5, {}, {}),
        (ROWS // 5, {"shape": (3,)}, {}),
        (ROWS // 5, {}, {"scenario": "rotated"}),
        (ROWS // 5, {}, {"scenario": "permuted"}),
        (ROWS % 100, {}, {}),
        (np.r_[:200, 199:-1:-1], {"labels": ROWS // 100 % 2, "tasks": ROWS // 200}, {"scenario": "given"}),
    ],
    ids=["repeated", "features", "rotated", "permuted", "under other labels", "in other tasks"],
)
def test_a_tenth_of_the_images_is_held_out_with_all_their_copies(images, data, settings):
    dataset = showing(images, **data)
    train, validation = sides(dataset, **settings)
    assert set(images[train]).isdisjoint(images[validation])
    assert len(set(images[validation])) == len(set(images)) // 10
    assert set(train) == set(ROWS[~np.isin(images, images[validation])])
    assert copies_moved(dataset, config(**settings))


def test_a_held_out_image_counts_once():
    _, validation = sides(showing(ROWS // 5))
    assert np.bincount(validation // 100).tolist() == [2] * 4


def test_a_class_holds_out_an_image_even_if_other_classes_train_on_all_of_its():
    images = np.r_[:300, np.resize(shuffled_class(0)[-2:], 100)]
    train, validation = sides(showing(images))
    assert set(images[train]).isdisjoint(images[validation])
    assert np.bincount(validation // 100).tolist() == [11, 10, 10, 1]


def test_one_copy_moves_one_image_and_only_if_it_was_held_out():
    order, plain = shuffled_class(2), set(sides(showing(ROWS))[1])
    images = ROWS.copy()
    images[order[50:60]] = order[60]
    assert not copies_moved(showing(images), config())

    images = ROWS.copy()
    held = order[:10].max()
    images[held] = order[11:].min()
    assert set(sides(showing(images))[1]) ^ plain == {held, order[10]}
    assert copies_moved(showing(images), config())
    assert not copies_moved(showing(images), config(classes_per_task=[2], tasks=1))


def test_neither_test_data_nor_the_order_of_classes_changes_the_split():
    dataset = showing(np.random.RandomState(0).randint(150, size=400))
    wanted = set(sides(dataset)[1])
    assert set(sides(dataset.without_test())[1]) == wanted == set(sides(dataset, class_order_seed=3)[1])


def test_a_class_of_one_repeated_image_is_refused_unless_nothing_is_held_out():
    dataset = showing(np.minimum(ROWS, 300))
    with pytest.raises(InputError, match=r"class '3' leaves none of its 100 image.*which are copies of 1,"):
        sides(dataset)
    assert len(sides(dataset, validation=0)[0]) == 400


def test_copies_are_found_once_and_again_for_other_images(monkeypatch):
    dataset = showing(ROWS // 5)
    wanted = sides(dataset)[1].tolist()
    assert len(sides(replace(dataset, x_train=showing(ROWS).x_train))[1]) == 40
    monkeypatch.delattr(dataset_module, "digests_of")
    assert sides(pickle.loads(pickle.dumps(dataset.without_test())).without_test())[1].tolist() == wanted
