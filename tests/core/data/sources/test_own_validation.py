"""A validation split of the user's own, and groups that stay on one side of ours."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder

from instaparam_core.config import DataConfig, Protocol
from instaparam_core.data.sources import load_dataset
from instaparam_core.data.sources.objects import PythonData, held
from instaparam_core.errors import InputError
from instaparam_core.scenarios.data_defaults import with_data_defaults
from instaparam_core.scenarios.splits import split_into_tasks
from instaparam_core.scenarios.stream import TaskStream
from tests.core.data.sources.files import save

# Each pixel of an image holds its number, and its class is that number modulo 4.
NUMBERS = {"train": np.arange(80), "val": np.arange(100, 112), "test": np.arange(200, 208)}
X = {split: np.tile(n.astype(np.uint8)[:, None, None], (1, 4, 4)) for split, n in NUMBERS.items()}
Y = {split: n % 4 for split, n in NUMBERS.items()}
GROUPS = NUMBERS["train"] // 8


def arrays(pattern="{part}_{split}", val="val", **others):
    return others | {
        pattern.format(part=part, split=val if split == "val" else split): own[split]
        for part, own in {"x": X, "y": Y}.items()
        for split in NUMBERS
    }


def npz(root, content):
    np.savez(root / "own.npz", **content)
    return {"source": "npz", "path": str(root / "own.npz")}


def folders(root, layout="{split}/{label}", splits=tuple(NUMBERS)):
    files = {split: [] for split in splits}
    for split in splits:
        for number, image in zip(NUMBERS[split], X[split], strict=True):
            folder = layout.format(split=split, label=number % 4, task=f"task{number % 4 // 2}")
            files[split].append(root / folder / f"{number}.png")
            save(Image.fromarray(image), files[split][-1])
    return files


def in_folders(root, layout="{split}/{label}", **settings):
    folders(root, layout)
    return {"source": "folder", "path": str(root), **settings}


def frames(root, layout="images", splits=tuple(NUMBERS)):
    files = folders(root, layout, splits)
    tables = {s: pd.DataFrame({"path": [*map(str, files[s])], "label": Y[s]}) for s in splits}
    tables["train"]["group"] = [f"video {group}" for group in GROUPS]
    return tables


def in_lists(root, layout="images", splits=tuple(NUMBERS)):
    for split, table in frames(root, layout, splits).items():
        table.to_csv(root / f"{split}.csv", index=False)
    return {"source": "folder", "path": str(root)}


def python(given):
    held["own"] = PythonData.of(given)
    return {"source": "memory", "path": "own"}


def image_folders(root):
    folders(root)
    return python({split: ImageFolder(root / split) for split in NUMBERS})


def by_task(split):
    return [(X[split][Y[split] // 2 == task], Y[split][Y[split] // 2 == task]) for task in range(2)]


def stream_of(source, **settings):
    config = DataConfig(**{"tasks": 2} | source | settings)
    dataset = load_dataset(config)
    config, protocol = with_data_defaults(dataset, config, Protocol())
    return TaskStream(dataset, config, protocol, 0), config


def numbers(stream, split):
    x = stream.dataset.x_test if split == "test" else stream.dataset.x_train
    rows = np.concatenate([getattr(task, split) for task in stream.tasks]) % len(x)
    y = stream.dataset.y_test if split == "test" else stream.dataset.y_train
    found = x.reshape(len(x), -1)[rows, 0].astype(int)
    assert (found % 4 == y[rows]).all()
    return sorted(set(found.tolist()))


SOURCES = {
    "npz": lambda root: npz(root, arrays()),
    "npz with other names": lambda root: npz(root, arrays("{split}{part}", "Valid")),
    "npz with tasks": lambda root: npz(root, arrays(t_train=Y["train"] // 2)),
    "rotated": lambda root: npz(root, arrays()) | {"scenario": "rotated"},
    "permuted": lambda root: npz(root, arrays()) | {"scenario": "permuted"},
    "folders": in_folders,
    "a folder for each task": lambda root: in_folders(root, "{task}/{split}/{label}"),
    "tasks in each split": lambda root: in_folders(root, "{split}/{task}/{label}", scenario="given"),
    "lists": in_lists,
    "DataFrames": lambda root: python(frames(root)),
    "ImageFolders": image_folders,
    "a dict of arrays": lambda _: python(arrays(val="dev")),
    "three Datasets": lambda _: python([TensorDataset(torch.tensor(X[s]), torch.tensor(Y[s])) for s in X]),
    "six arrays": lambda _: python([part[split] for split in X for part in (X, Y)]),
    "six arrays, labels last": lambda _: python([*X.values(), *Y.values()]),
    "lists of tasks": lambda _: python({split: by_task(split) for split in X}),
    "a function": lambda _: {"source": f"{__name__}:arrays"},
}


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_it_is_used_unless_the_spec_sets_a_fraction(make, tmp_path):
    source = make(tmp_path)
    stream, settled = stream_of(source)
    stored = DataConfig.model_validate_json(settled.model_dump_json())
    for each in (stream, stream_of(stored.model_dump())[0]):
        found = [numbers(each, split) for split in ("train", "validation", "test")]
        assert found == [own.tolist() for own in NUMBERS.values()]

    ours, _ = stream_of(source, validation=0.1)
    assert len(numbers(ours, "validation")) == 8
    assert sorted(numbers(ours, "train") + numbers(ours, "validation")) == NUMBERS["train"].tolist()
    assert ours.dataset.fingerprint() != stream.dataset.fingerprint()


def test_under_a_fraction_the_data_is_as_if_it_had_no_such_split(tmp_path):
    without = {name: array for name, array in arrays().items() if "val" not in name}
    expected = stream_of(npz(tmp_path, without))[0].dataset.fingerprint()
    for make in (lambda content: npz(tmp_path, content), python):
        broken = make(arrays() | {"y_val": Y["val"] % 3})
        assert stream_of(broken, validation=0.1)[0].dataset.fingerprint() == expected
        with pytest.raises(InputError, match=r"y_val has no examples of class 3.*data.validation: 0.1"):
            stream_of(broken)
    with pytest.raises(InputError, match="given needs a validation split"):
        stream_of(npz(tmp_path, without), validation="given")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x_val": X["test"], "y_val": Y["test"]}, "8 of the 8 test images are also validation images"),
        ({"x_val": X["train"][:12]}, "12 of the 12 validation images are also training images"),
        ({"x_val": X["val"] / 1000, "x_test": X["train"][::10] + 0.5}, "but x_val from 0.1 to 0.111"),
        ({"y_val": Y["val"] + 1}, "y_train counts from 0, but y_val from 1"),
        ({"y_val": None}, "holds x_val, but lacks y_val"),
        ({"t_train": GROUPS % 2, "t_test": NUMBERS["test"] // 4 % 2}, "Add t_val"),
    ],
)
def test_one_that_would_mislead_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        stream_of(npz(tmp_path, {k: v for k, v in (arrays() | changes).items() if v is not None}))


TWO = ("train", "test")
PLAIN = {name: array for name, array in arrays().items() if "val" not in name}
TEST = (X["test"], Y["test"])


def examples(rows):
    return [{"image": X["train"][i], "label": i % 4, "group": torch.tensor(GROUPS[i])} for i in rows]


def table(split, **others):
    return pd.DataFrame({"a": NUMBERS[split], **others}), Y[split]


def with_a_training_list(root, layout="{split}/{label}", columns=("path", "label", "group"), start=""):
    table = frames(root, layout, TWO)["train"]
    table["path"] = [f"./{Path(path).relative_to(root / start)}" for path in table["path"]]
    table[list(columns)].to_csv(root / "train.csv", index=False)
    return {"source": "folder", "path": str(root)}


GROUPED = {
    "one list beside class folders": with_a_training_list,
    "one without labels": lambda root: with_a_training_list(root, columns=("group", "path"), start="train"),
    "one beside tasks": lambda root: with_a_training_list(root, "{task}/{split}/{label}"),
    "scikit-learn's name": lambda root: npz(root, PLAIN | {"groups": GROUPS}),
    "a key beside the splits": lambda _: python(
        {"train": (X["train"], Y["train"]), "test": TEST, "group": GROUPS}
    ),
    "npz": lambda root: npz(root, PLAIN | {"g_train": GROUPS}),
    "permuted": lambda root: npz(root, PLAIN | {"train_groups": GROUPS}) | {"scenario": "permuted"},
    "tasks": lambda root: npz(root, PLAIN | {"g_train": GROUPS, "t_train": Y["train"] // 2}),
    "lists": lambda root: in_lists(root, splits=TWO),
    "lists beside class folders": lambda root: in_lists(root, "{split}/{label}", TWO),
    "DataFrames": lambda root: python(frames(root, splits=TWO)),
    "a dict of arrays": lambda _: python(PLAIN | {"g_train": [f"video {g}" for g in GROUPS]}),
    "a split's dict": lambda _: python(({"x": X["train"], "y": Y["train"], "group": GROUPS}, TEST)),
    "beside the splits": lambda _: python(
        {"train": (X["train"], Y["train"]), "test": TEST, "g_train": GROUPS}
    ),
    "examples": lambda _: python((examples(range(80)), TEST)),
    "a table": lambda _: python((table("train", group=GROUPS), table("test"))),
}


@pytest.mark.parametrize("make", GROUPED.values(), ids=GROUPED)
@pytest.mark.parametrize(("settings", "groups"), [({}, 1), ({"validation": 0.3}, 3)])
def test_groups_stay_on_one_side(make, settings, groups, tmp_path):
    stream, _ = stream_of(make(tmp_path), **settings)
    train, validation = ({n // 8 for n in numbers(stream, split)} for split in ("train", "validation"))
    assert (len(train), len(validation), len(train | validation)) == (10 - groups, groups, 10)


@pytest.mark.parametrize("seed", range(5))
def test_uneven_groups_give_each_class_about_its_share_and_copies_link_them(seed):
    generator = np.random.RandomState(seed)
    groups = np.repeat(np.arange(300), generator.randint(1, 20, 300))
    y = (groups + generator.randint(2, size=len(groups))) % 6
    x = np.arange(len(y), dtype=float)[:, None]
    x[::-40] = x[::40]
    config = DataConfig(
        **python({"x_train": x, "y_train": y, "g_train": groups, "x_test": x + 0.5, "y_test": y})
    )
    [task] = split_into_tasks(load_dataset(config), config.changed(tasks=1))
    assert set(groups[task.train]).isdisjoint(groups[task.validation])
    assert set(x[task.train, 0]).isdisjoint(x[task.validation, 0])
    assert np.bincount(y[task.validation]) / np.bincount(y) == pytest.approx([0.1] * 6, abs=0.06)


@pytest.mark.parametrize("above", ["", "sep=,\n", "Videos of May,,\n\n"])
def test_a_title_or_another_space_leaves_the_groups_as_they_are(tmp_path, above):
    source, file = with_a_training_list(tmp_path), tmp_path / "train.csv"
    clean = load_dataset(DataConfig(**source)).g_train
    file.write_text(above + file.read_text().replace("video 3", "video\N{NO-BREAK SPACE}3", 1))
    assert np.array_equal(load_dataset(DataConfig(**source)).g_train, clean)
    file.write_text(file.read_text(), encoding="utf-16")
    with pytest.raises(InputError, match="Save it as CSV in UTF-8"):
        stream_of(source)


def test_a_list_beside_class_folders_is_never_passed_over(tmp_path):
    source = with_a_training_list(tmp_path)
    (tmp_path / "train.csv").write_text("path,group\ntest/0/200.png,a\n")
    with pytest.raises(InputError, match="names groups, but for none of the training images"):
        stream_of(source)
    (tmp_path / "train.csv").unlink()
    (tmp_path / "val.csv").write_text("path,label\ntrain/0/0.png,0\n")
    with pytest.raises(InputError, match=r"val\.csv: it lists a validation split"):
        stream_of(source)
    assert len(numbers(stream_of(source, validation=0.1)[0], "validation")) == 8


@pytest.mark.parametrize("seed", range(30))
def test_a_column_with_a_heavy_tail_does_not_pass_for_another_scale(seed):
    generator = np.random.default_rng(seed)
    x, y = np.c_[generator.normal(size=(400, 4)), generator.lognormal(1, 2, 400)], np.arange(400) % 4
    dataset = load_dataset(DataConfig(**python(((x[:320], y[:320]), (x[320:], y[320:])))))
    assert np.array_equal(dataset.x_test, x[320:].astype(np.float32))
    with pytest.raises(InputError, match="Scale both splits alike"):
        load_dataset(DataConfig(**python(((x[:320], y[:320]), (x[320:] * 100, y[320:])))))


def test_a_class_in_one_group_is_refused(tmp_path):
    with pytest.raises(InputError, match="class '0' lies in 1 group"):
        stream_of(npz(tmp_path, PLAIN | {"g_train": Y["train"]}))
