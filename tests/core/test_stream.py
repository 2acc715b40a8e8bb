import numpy as np
import pytest
import torch

from instaparam_core.config import DataConfig, Protocol
from instaparam_core.data.dataset import Dataset
from instaparam_core.errors import InputError
from instaparam_core.scenarios.stream import TaskStream


def numbered(classes=10, each=100):
    """Every pixel of an image holds the image's index."""
    count = classes * each
    x = np.arange(count, dtype=np.float32).reshape(-1, 1, 1, 1).repeat(4, axis=1).repeat(4, axis=2)
    y = np.arange(count) // each
    return Dataset(
        x_train=x, y_train=y, x_test=x[::2], y_test=y[::2], class_names=tuple(map(str, range(classes)))
    )


def make(dataset=None, seed=0, limit=None, protocol=None, **data):
    config = DataConfig(source="npz", **data)
    return TaskStream(dataset or numbered(), config, Protocol(**protocol or {}), seed, limit)


def served(stream, task):
    """The indices and labels of the images that a learner gets."""
    x, y = map(torch.cat, zip(*stream.batches(task), strict=True))
    return (x * stream.normalise.std + stream.normalise.mean)[:, 0, 0, 0].round().long().tolist(), y.tolist()


def held_out(stream, task):
    return stream.samples(task, 10_000)[:, 0, 0, 0].astype(int).tolist()


@pytest.mark.parametrize("blur", [0.0, 0.2, 1.0])
def test_every_image_comes_once_or_is_held_out(blur):
    stream = make(blur=blur, protocol={"batch_size": 7})
    seen = [index for task in range(5) for index in served(stream, task)[0] + held_out(stream, task)]
    assert sorted(seen) == list(range(1000))
    assert stream.info.batches_per_task == tuple(len(list(stream.batches(task))) for task in range(5))


def test_blur_deals_a_share_of_each_stream_among_all_tasks():
    stream = make(numbered(each=1000), blur=0.2)
    for task in range(5):
        tasks = np.array(served(stream, task)[1]) // 2
        assert len(tasks) == 1800
        assert set(tasks) == set(range(5))
        # A fifth of the pool comes back to its own task.
        assert np.mean(tasks[:900] != task) == pytest.approx(0.16, abs=0.04)
        assert np.mean(tasks[900:] != task) == pytest.approx(0.16, abs=0.04)
        assert set(stream.held_out_labels("test", task)) == {2 * task, 2 * task + 1}


def test_blur_leaves_out_a_pretrained_task_and_those_past_the_limit():
    stream = make(blur=0.5, limit=3, protocol={"pretrain_epochs": 1})
    assert set(served(stream, 1)[1]) == set(served(stream, 2)[1]) == {2, 3, 4, 5}
    assert stream.info.num_classes == 6


def test_the_seed_changes_the_order_and_nothing_else():
    first, second = make(seed=0, samples_per_task=50), make(seed=1, samples_per_task=50)
    assert held_out(first, 2) == held_out(second, 2) == held_out(make(), 2)
    assert served(first, 2)[0] != served(second, 2)[0]
    assert sorted(served(first, 2)[0]) == sorted(served(second, 2)[0])
    assert sorted(served(first, 2)[1]) == [4] * 25 + [5] * 25


def test_a_class_order_renumbers_the_labels_and_keeps_the_validation_split():
    stream = make(class_order_seed=1)
    assert stream.class_names == tuple("2964031785")
    indices, labels = served(stream, 0)
    assert [stream.class_names[label] for label in labels] == [str(index // 100) for index in indices]
    everything = [sorted(i for task in range(5) for i in held_out(s, task)) for s in (stream, make())]
    assert everything[0] == everything[1]


def test_classes_are_dealt_as_evenly_as_they_can_be():
    assert make(numbered(classes=11), tasks=4).info.classes_per_task == (3, 3, 3, 2)


def test_the_normaliser_sees_only_the_first_tasks_training_images():
    stream = make()
    assert stream.normalise.mean.item() == pytest.approx(np.mean(served(stream, 0)[0]))


@pytest.mark.parametrize(
    ("dataset", "settings", "message"),
    [
        (numbered(), {"tasks": 6}, "10 classes do not fill 6 tasks"),
        (numbered(each=1), {}, "leaves none of its 1 image"),
    ],
)
def test_data_that_cannot_be_cut_is_refused(dataset, settings, message):
    with pytest.raises(InputError, match=message):
        make(dataset, **settings)


@pytest.mark.parametrize("skip", [1, 3, 4, 17, 18])
def test_an_order_can_be_served_from_any_batch_on(monkeypatch, skip):
    monkeypatch.setattr("instaparam_core.scenarios.stream._VALUES_AT_ONCE", 3 * 10 * 16)
    stream = make()
    rest = stream.serve(stream.order(1), 10, skip=skip)
    torch.testing.assert_close(list(rest), list(stream.batches(1))[skip:], rtol=0, atol=0)
