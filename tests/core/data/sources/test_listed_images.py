"""Image files that a CSV file or Python code lists."""

import pandas as pd
import pytest

from instaparam_core.errors import InputError
from tests.core.data.sources.files import dataset_of_object, levels, load, plain, save, write_pets

CLEAN = "path,label\nimages/2.png,dog\nimages/1.png,cat\n"


@pytest.fixture
def root(tmp_path):
    for level in range(1, 5):
        save(plain(level, "L"), tmp_path / f"images/{level}.png")
    (tmp_path / "train.csv").write_text(CLEAN)
    (tmp_path / "test.csv").write_text("path,label\nimages/3.png,cat\nimages/4.png,dog\n")
    return tmp_path


def assert_clean(data):
    assert (levels(data.x_train), data.y_train.tolist()) == ([2, 1], [1, 0])
    assert (levels(data.x_test), data.y_test.tolist(), data.class_names) == ([3, 4], [0, 1], ("cat", "dog"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
        "\n" + CLEAN.replace(",", ";") + ";\n",
        CLEAN.replace(",", "\t"),
        "sep=;\r\n" + CLEAN.replace(",", ";"),
        'Pets; cats, dogs, "others\n,\nBy,me,in May\n' + CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , "),
        ',id,Class Name,class_id,"File name"\n0,7,dog,0,2.png\n1,8,cat,1,"1.png"',
    ],
)
def test_lists_are_read_however_they_were_saved(root, text):
    (root / "train.csv").write_bytes(text.encode())
    assert_clean(load("folder", root))


def test_accents_may_be_encoded_in_either_way(root):
    for split, name in (("train", "cafe\u0301"), ("test", "caf\u00e9")):
        (root / f"{split}.csv").write_bytes(CLEAN.replace("cat", name).encode())
    assert load("folder", root).class_names == ("café", "dog")


def test_a_list_without_labels_gives_way(root):
    (root / "test.csv").rename(root / "val.csv")
    (root / "test.csv").write_text("path\nimages/1.png\n")
    assert_clean(load("folder", root))


def test_bare_names_are_found_in_each_splits_folder_and_a_column_may_give_tasks(tmp_path):
    for split, offset, zero in (("train", 0, ""), ("test", 10, ".0")):
        rows = [f"{n}.png,{n + 8}{zero},{n // 2}" for n in range(4)]
        (tmp_path / f"{split}.csv").write_text("\n".join(["image,target,task", *rows]))
        for n in range(4):
            save(plain(offset + n, "L"), tmp_path / split / f"{n}.png")
    data = load("folder", tmp_path)
    assert (levels(data.x_test), data.t_test.tolist()) == ([10, 11, 12, 13], [0, 0, 1, 1])
    assert data.class_names == ("8", "9", "10", "11")


def test_class_folders_are_read_unless_a_list_contradicts_them(tmp_path):
    for split in ("train", "test"):
        write_pets(tmp_path).joinpath(f"{split}.csv").write_text(
            f"path,label\n{split}/dog/0.png,0\n{split}/cat/0.png,1"
        )
    assert load("folder", tmp_path).class_names == ("cat", "dog")
    (tmp_path / "train.csv").write_text("path,label\ntrain/dog/0.png,0\ntrain/cat/0.png,0")
    with pytest.raises(InputError, match="its labels are not the classes that the folders"):
        load("folder", tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.partition("\n")[2], "header must name the columns path and label"),
        ("path,label\n", "lists no images"),
        (CLEAN + "images/1.png,\n", r"train.csv:4: it has no label"),
        (CLEAN + "images/1.png,cat,dog\n", r"train.csv:4: it has more cells"),
        (CLEAN.replace("cat", "-1").replace("dog", "0"), r"label\[1\] is -1"),
        (CLEAN.replace("cat", "ant"), "no examples of class cat"),
        (CLEAN.replace("2.png", "2"), "its first image, images/2, is not there"),
        (CLEAN.replace("1.png", "9.png"), "9.png: No such file"),
        (CLEAN.replace("cat", "çat"), "Save it as CSV in UTF-8"),
    ],
)
def test_a_wrong_list_is_refused(root, text, message):
    (root / "train.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises(InputError, match=message):
        load("folder", root)


@pytest.mark.parametrize(
    "form",
    [
        lambda a, b: ((list(a.path), list(a.label)), (b.path, b.label)),
        lambda a, b: (a.path, a.label, b.path, b.label),
        lambda a, b: (a.path, b.path, a.label, b.label),
        lambda a, b: (a, b),
        lambda a, b: [2 * list(zip(t.path, t.label, strict=True)) for t in (a, b)],
    ],
    ids=["columns", "four columns", "train_test_split", "DataFrames", "pairs"],
)
def test_python_may_list_paths_too(root, form):
    tables = [pd.read_csv(root / f"{split}.csv") for split in ("train", "test")]
    given = form(*(table.assign(path=[root / path for path in table.path]) for table in tables))
    data = dataset_of_object(given, image_size=4)
    assert data.x_train.shape[1:] == (4, 4, 1)
    assert (levels(data.x_train)[:2], data.y_train[:2].tolist()) == ([2, 1], [1, 0])
    assert (levels(data.x_test)[:2], data.y_test[:2].tolist()) == ([3, 4], [0, 1])
