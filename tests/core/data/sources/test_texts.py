"""Texts that files list, or that Python code gives."""

import csv
import json
import pickle

import numpy as np
import pandas as pd
import pytest

from instaparam_core.config import DataConfig
from instaparam_core.data.sources import load_dataset
from instaparam_core.errors import InputError
from instaparam_core.scenarios.holdout import Holdout
from tests.core.data.sources.files import dataset_of_object, levels, load, plain, save

TEXTS = [
    'He said "no", twice',
    '"Quoted"',
    "two\nlines",
    "three\r\n\r\nlines\u2028",
    "NA",
    "null",
    "007",
    " spaces; and\ttabs | ",
    "café 🙂\0",
    "long " * 30_000,
]
LABELS = ["null", "NA"] * 5
TEST = [f"{n}. other" for n in range(4)]
CLEAN = "text,label\nlost card,card\npay me back,refund\n"


def write_csv(file, rows, **options):
    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, **options).writerows(rows)


def write_json(file, rows, **options):
    objects = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    lines = [objects] if file.suffix == ".json" else objects
    file.write_text("".join(json.dumps(line, **options) + "\n" for line in lines), encoding="utf-8")


def assert_exact(data):
    assert (data.kind, data.x_train.dtype, data.x_train.tolist()) == ("text", object, TEXTS)
    assert {type(text) for text in data.x_train} == {str}
    assert [data.class_names[label] for label in data.y_train] == LABELS
    assert (data.x_test.tolist(), data.y_test.tolist()) == (TEST, [1, 0, 1, 0])


@pytest.fixture
def root(tmp_path):
    (tmp_path / "train.csv").write_text(CLEAN)
    (tmp_path / "test.csv").write_text("text,label\nnew card,card\nmy money,refund\n")
    return tmp_path


@pytest.mark.parametrize(
    ("suffix", "names", "options"),
    [
        (".csv", ("text", "category"), {}),
        (".csv", ("Sentence", "Label"), {"delimiter": ";", "quoting": csv.QUOTE_ALL}),
        (".tsv", ("utterance", "intent"), {"delimiter": "\t"}),
        (".jsonl", ("text", "label"), {"ensure_ascii": False}),
        (".json", ("review", "sentiment"), {"indent": 2}),
    ],
)
def test_texts_survive_exactly(tmp_path, suffix, names, options):
    write = write_json if "json" in suffix else write_csv
    for split, texts in (("train", TEXTS), ("test", TEST)):
        write(tmp_path / f"{split}{suffix}", [names, *zip(texts, LABELS, strict=False)], **options)
    assert_exact(load_dataset(DataConfig(source="text", path=str(tmp_path))))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=:\n" + CLEAN.replace(",", ":"),
        'Tickets of May, June, "all\n\n,\n' + CLEAN.replace(",", ";") + ";\n",
        'text , label\n"lost card" , card\npay me back , refund\n',
        ",id,label,text,label_text\n0,7,card,lost card,a\n1,8,refund ,pay me back,b",
        "text,label\nlost card,card\n\ufefftext,label\npay me back,refund\n",
    ],
)
def test_a_list_gives_the_clean_data_however_it_was_saved(root, text, capsys):
    clean = load("text", root)
    (root / "train.csv").write_bytes(text.encode())
    assert load("text", root).x_train.tolist() == ["lost card", "pay me back"]
    assert (load("text", root).fingerprint(), capsys.readouterr().err) == (clean.fingerprint(), "")


def test_what_may_be_a_mistake_gets_a_note(root, capsys):
    (root / "test.csv").write_text("id,text\n1,what is this?\n")
    (root / "train.csv").write_text(f"my card,card\n{CLEAN}card again,Card.\n")
    (root / "dev.csv").write_text("text,label\na,card\nb,refund\nc,Card.\n")
    assert load("text", root).x_test.tolist() == ["a", "b", "c"]
    notes = capsys.readouterr().err
    assert "dev.csv is the test data" in notes
    assert "train.csv:1: this row is above the header" in notes
    assert "different classes: 'Card.' and 'card'" in notes


def test_a_broken_test_list_does_not_give_way(root):
    (root / "val.csv").write_bytes((root / "test.csv").read_bytes())
    (root / "test.csv").write_text(CLEAN, encoding="utf-16")
    with pytest.raises(InputError, match=r"test\.csv: it cannot be read"):
        load("text", root)


def test_tasks_groups_and_a_validation_split(tmp_path):
    for split, count in (("train", 8), ("val", 4), ("test", 4)):
        rows = [(f"{split} {n}", n % 4, f"day{n % 4 // 2 * 8 + 2}", f"user {n // 4}") for n in range(count)]
        write_json(tmp_path / f"{split}.jsonl", [("text", "label", "task", "group"), *rows])
    data = load("text", tmp_path)
    assert (data.own_validation, data.x_train[-1], data.t_test.tolist()) == (4, "val 3", [0, 0, 1, 1])
    data = load("text", tmp_path, validation=0.5, scenario="split")
    assert (data.own_validation, data.task_count, data.g_train.tolist()) == (0, None, [0] * 4 + [4] * 4)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "train.csv",
            "first,second,label\na,b,0\n",
            "columns text and label, but it has first, second, label",
        ),
        ("train.csv", "text,category,intent\na,b,c\n", "both category and intent could be label"),
        ("train.csv", "sentence,utterance,label\na,b,c\n", "both sentence and utterance could be text"),
        ("train.csv", "text,label\n", "it lists no texts"),
        ("train.csv", CLEAN + '"a\nb",card\n ,card\n', r"train\.csv:6: it has no text"),
        ("train.csv", CLEAN + "yes, please,card\n", r"train\.csv:4: it has more cells"),
        ("train.csv", 'label,text\ncard,"lost\nrefund,pay\n', r"train\.csv:2: its quotation marks"),
        ("train.csv", 'label, text\ncard, "lost\nrefund, pay\n', r"train\.csv:2: its quotation marks"),
        ("train.csv", CLEAN + "hello,greeting\n", r"test\.csv: y_test has no examples of class greeting"),
        ("train.jsonl", '{"text": "a", "label": 0}\n{"text": "b", "lab', r"train\.jsonl:2: it is not JSON"),
        ("train.jsonl", '\n{"text": "a", "label": [0, 1]}', r"train\.jsonl:2: its label is a list"),
        ("train.jsonl", '{"text": "a", "label": 0}\n{"text": NaN, "label": 0}', ":2: it has no text"),
        ("train.jsonl", '["a", 0]', "expected an object"),
        ("all.csv", CLEAN, "expected lists named train and test .* found all.csv, test.csv"),
    ],
)
def test_a_wrong_list_is_refused(root, name, text, message):
    (root / "train.csv").unlink()
    (root / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load("text", root)


def test_wrong_settings_and_two_lists_of_one_split_are_refused(root):
    with pytest.raises(InputError, match="this is a file"):
        load("text", root / "train.csv")
    with pytest.raises(InputError, match="this data is texts"):
        load("text", root, kind="features")
    (root / "train.jsonl").touch()
    with pytest.raises(InputError, match=r"both train\.csv and train\.jsonl"):
        load("text", root)


def test_texts_in_both_splits_are_refused(root):
    (root / "test.csv").write_text(CLEAN)
    with pytest.raises(InputError, match="2 of the 2 test texts are also training texts"):
        load_dataset(DataConfig(source="text", path=str(root)))


def test_copies_are_held_out_together_and_a_fingerprint_follows_the_texts():
    def of(texts):
        return dataset_of_object(((texts, [0, 1] * 20), (TEST, [0, 1] * 2)))

    data = of(texts := [f"text {n % 20}" for n in range(40)])
    train, held = Holdout(data, 0.3, None).split(0)
    assert (len(train), len(held)) == (14, 3)
    assert set(data.x_train[train]).isdisjoint(data.x_train[held])
    assert pickle.loads(pickle.dumps(data.without_test())).fingerprint() == of([*texts]).fingerprint()
    assert of(["text 0t", "ext 1", *texts[2:]]).fingerprint() != data.fingerprint()


class HubDataset:
    """As one of Hugging Face's, with a ClassLabel."""

    def __init__(self, texts, labels):
        self.features = {"text": None, "intent": type("ClassLabel", (), {"names": ["NA", "null"]})}
        self._rows = [{"text": x, "intent": int(y == "null")} for x, y in zip(texts, labels, strict=True)]

    def __len__(self):
        return len(self._rows)

    def __getitem__(self, index):
        return self._rows[index]


def each(make):
    return make(TEXTS, LABELS), make(TEST, LABELS[:4])


FORMS = {
    "lists": each(lambda x, y: (x, y)),
    "arrays": each(lambda x, y: (np.array(x, np.dtypes.StringDType()), np.array(y))),
    "Series": each(lambda x, y: (pd.Series(x), pd.Series(y, dtype="category"))),
    "one column": each(lambda x, y: (pd.DataFrame({"text": x}), y)),
    "DataFrames": each(lambda x, y: pd.DataFrame({"id": range(len(x)), "sentence": x, "category": y})),
    "pairs": each(lambda x, y: list(zip(x, y, strict=True))),
    "dicts": each(lambda x, y: [{"text": a, "label": b} for a, b in zip(x, y, strict=True)]),
    "columns": each(lambda x, y: {"text": x, "label": y}),
    "a hub's": each(HubDataset),
    "named": {"train_texts": TEXTS, "train_labels": LABELS, "test_texts": TEST, "test_labels": LABELS[:4]},
    "four lists": (TEXTS, LABELS, TEST, LABELS[:4]),
    "train_test_split": [TEXTS, TEST, LABELS, LABELS[:4]],
}


@pytest.mark.parametrize("form", FORMS)
def test_python_may_give_texts(form):
    assert_exact(dataset_of_object(FORMS[form]))


def test_four_lists_of_one_length_are_paired_by_which_repeat_and_tasks_may_be_listed():
    for given in ((TEXTS[:4], TEST, LABELS[:4], LABELS[:4]), (TEXTS[:4], LABELS[:4], TEST, LABELS[:4])):
        assert dataset_of_object(given).x_test.tolist() == TEST
    data = dataset_of_object(each(lambda x, _: [(x[:2], [0, 1]), (x[2:4], [2, 3])]))
    assert (data.x_train.tolist(), data.t_train.tolist()) == (TEXTS[:4], [0, 0, 1, 1])


def test_strings_are_paths_if_most_look_like_images_or_exist_unless_a_name_says_otherwise(tmp_path):
    names, y = ["a.png", "b.JPG", "c"], [0, 1, 0]
    with pytest.raises(InputError, match=r"a\.png: No such file"):
        dataset_of_object(((names, y),) * 2)
    with pytest.raises(InputError, match="No such file"):
        dataset_of_object((pd.DataFrame({"path": list("abc"), "label": y}),) * 2)
    assert dataset_of_object(({"text": names, "label": y},) * 2).kind == "text"
    assert dataset_of_object(((["see a.png", "b", "c"], y),) * 2).kind == "text"
    files = [str(tmp_path / name) for name in "abc"]
    for level, name in enumerate("abc"):
        save(plain(level, "L"), tmp_path / name, format="PNG")
    for split in ((files, y), pd.DataFrame({"file": files, "text": names, "label": y})):
        assert levels(dataset_of_object((split, split)).x_train) == [0, 1, 2]


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ((pd.Series(["a", None]), [0, 1]), "entry 1 of a column is (nan|None). Drop"),
        ([{"text": None, "label": 0}, {"text": "b", "label": 1}], "entry 0 of a column is None"),
        (([b"a", b"b"], [0, 1]), "Decode it to str"),
        ((["a", "b", "c"], [0, 1]), "x_train has 3 examples, but y_train has 2 labels"),
        ((np.eye(2), [0, 1]), "another split holds texts"),
        ((["a.png", "b.png"], [0, 1]), "one split has paths"),
    ],
)
def test_what_is_not_texts_is_refused(train, message):
    with pytest.raises(InputError, match=message):
        dataset_of_object((train, (["c", "d"], [0, 1])))
