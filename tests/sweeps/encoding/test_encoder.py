"""`data.encoder`, through the commands."""

import csv
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import sweep
from instaparam_core.errors import InputError
from tests.commands import COMMAND_WITHOUT_RAY, instaparam, start, wait_until
from tests.pretrained import MINILM
from tests.sweeps.encoding.conftest import CHECKED

FEW = {"search.trials": 2, "search.pruner": "none"}


def shards():
    return list(Path(os.environ["XDG_CACHE_HOME"]).glob("instaparam/features/*/*.npz"))


def written(spec, name="spec"):
    Path(f"{name}.yaml").write_text(yaml.safe_dump(spec))
    return f"{name}.yaml"


def train(spec, **overrides):
    return sweep.train(spec, overrides=overrides, quiet=True)


def test_a_run_equals_one_on_features_that_were_computed_by_hand(lab):
    generator = torch.Generator().manual_seed(0)
    weight, bias = ((torch.randn(shape, generator=generator) / 4).numpy() for shape in ((12, 64), (12,)))
    by_hand = {
        name: np.maximum(0, x.reshape(len(x), -1) / np.float32(255) @ weight.T + bias)
        if name[0] == "x"
        else x
        for name, x in lab.arrays.items()
    }
    np.savez("features.npz", **by_hand)
    ours, theirs = train(lab.spec("slda")), train(lab.spec("slda", path="features.npz", encoder=None))
    assert ours.test.average_accuracy > 0.6
    assert (ours.test, ours.validation) == (theirs.test, theirs.validation)


def test_each_example_is_encoded_once_whatever_comes_later(lab):
    sweep.sweep(lab.spec(), overrides=FEW, out="first", quiet=True)
    assert 300 <= lab.encoded() < 300 + CHECKED  # and no test image

    table = lab.spec() | {"methods": ["ncm", "finetune"], "seeds": 2, "fresh_class_orders": True}
    table |= {"settings": {"five": {"data.tasks": 5}, "two": {"data.tasks": 2}}, "search": {"trials": 2}}
    del table["method"]
    printed = instaparam("compare", written(table)).stdout
    assert 60 <= lab.encoded() < 60 + CHECKED
    assert "Encoding 360 images with net:build took 1 s of CPU time, which all runs share" in " ".join(
        printed.split()
    )

    sweep.confirm("first", seeds=2, quiet=True)
    assert lab.encoded() < CHECKED
    lab.arrays["x_train"] = np.concatenate([255 - lab.arrays["x_train"][:40], lab.arrays["x_train"][40:]])
    lab.save()
    train(lab.spec())
    assert 40 <= lab.encoded() < 40 + CHECKED


def test_only_the_examples_of_a_shortened_stream_are_encoded_and_other_class_orders_get_theirs(lab):
    spec = lab.spec("ncm", samples_per_task=7, validation_per_task=3) | {"search": {"trials": 1}}
    sweep.sweep(spec, out="short", quiet=True)
    assert 50 <= lab.encoded() < 50 + CHECKED
    confirmed = sweep.confirm("short", seeds=3, fresh_class_orders=True, quiet=True)
    assert confirmed.trials[0].test.average_accuracy.mean > 0.4
    assert 60 < lab.encoded() < 200


@pytest.mark.parametrize("change", ["weights", "code", "global variable"])
def test_a_changed_encoder_never_meets_stale_features(lab, monkeypatch, change):
    train(lab.spec())
    assert lab.encoded() >= 360
    code = Path("net.py").read_text()
    if change == "weights":
        Path("net.py").write_text(code.replace("seed=0", "seed=int(os.environ.get('SEED', 0))"))
        train(lab.spec())
        lab.encoded()
        monkeypatch.setenv("SEED", "1")
    elif change == "code":  # the made-up example, which is noise, does not show this edit
        Path("net.py").write_text(
            code.replace("self.linear(pixels)", "self.linear(pixels + (pixels[:, :1] == 0))")
        )
    else:
        monkeypatch.setenv("SCALE", "2")
    train(lab.spec())
    assert lab.encoded() >= 360


def test_a_sweep_records_its_encoder_and_does_not_go_on_with_other_weights(lab):
    sweep.sweep(lab.spec(), overrides=FEW, out="swept", quiet=True)
    stored = yaml.safe_load(Path("swept/spec.yaml").read_text())["data"]
    assert (stored["encoder_preprocessing"], stored["encoder_precision"]) == ("own", "float32")
    Path("net.py").write_text(Path("net.py").read_text().replace("seed=0", "seed=1"))
    with pytest.raises(InputError, match="was run on other features"):
        sweep.sweep(lab.spec(), overrides=FEW | {"search.trials": 3}, out="swept", quiet=True)


def test_a_dry_run_counts_what_is_left_and_writes_nothing(lab):
    printed = instaparam("sweep", written(lab.spec()), "--dry-run").stdout
    assert "First, 300 of 300 images to encode with net:build" in printed
    assert not Path(os.environ["XDG_CACHE_HOME"], "instaparam/features").exists()
    train(lab.spec())
    assert "has the features of all 300 images" in instaparam("sweep", "spec.yaml", "--dry-run").stdout


def test_two_commands_share_the_work_and_one_finishes_what_the_killed_one_left(lab, tmp_path):
    arguments, slow = ("train", written(lab.spec()), "--json"), {"PAUSE": "0.25"}
    logs = [tmp_path / "killed.log", tmp_path / "other.log"]
    killed, other = (start(*arguments, log=log, command=COMMAND_WITHOUT_RAY, env=slow) for log in logs)
    wait_until(lambda: shards() and all("Encoding" in log.read_text() for log in logs))
    os.killpg(killed.pid, signal.SIGKILL)
    assert (killed.wait(), other.wait()) == (-signal.SIGKILL, 0), logs[1].read_text()
    assert lab.encoded() < 2 * 360 - 64
    assert sum(len(np.load(shard)["keys"]) for shard in shards()) == 360

    shards()[0].write_bytes(shards()[0].read_bytes()[:-200])
    for assembled in Path(os.environ["XDG_CACHE_HOME"]).glob("instaparam/*.npy"):
        assembled.unlink()
    again = json.loads(instaparam(*arguments).stdout)
    assert 0 < lab.encoded() < 64 + CHECKED
    assert again["test"] == json.loads(logs[1].read_text()[logs[1].read_text().index("{") :])["test"]


def test_an_export_takes_raw_images_and_refuses_another_encoder(lab, tmp_path):
    sweep.sweep(lab.spec(normalise=True), overrides=FEW, out="swept", quiet=True)
    instaparam("export", "swept", "--out", tmp_path / "model/best.pt")
    instaparam("export", "swept", "--out", "best.yaml")
    x, y = lab.arrays["x_test"], lab.arrays["y_test"]
    model = sweep.load_model(tmp_path / "model/best.pt")
    predicted = model.predict(x)
    assert np.mean(np.array(predicted, int) == y) == pytest.approx(train("best.yaml").test.overall_accuracy)

    Image.fromarray(x[0, ..., 0]).save("first.png")
    widened = [Image.fromarray(np.pad(own[..., 0], ((0, 0), (4, 4)))).convert("RGB") for own in x[1:]]
    assert model.predict(["first.png", *widened]) == predicted
    assert model.predict([]) == []

    (code := tmp_path / "model/net.py").write_text(code.read_text().replace("SCALE *", "2 *"))
    with pytest.raises(InputError, match="net:build is not the one that this model was trained on"):
        sweep.load_model(tmp_path / "model/best.pt")


def test_texts_go_from_a_csv_to_a_model_that_takes_texts(lab):
    words = {
        "food": "bread soup rice cheese",
        "pets": "dog cat puppy kitten",
        "rain": "storm cloud rain snow",
    }
    words |= {"cars": "truck engine wheel sedan"}
    forms = {"train": ["I like {}.", "What about {}?", "{}, " * 30], "test": ["Tell me of the {}"]}
    for split, own in forms.items():
        with Path(f"{split}.csv").open("w", newline="") as file:
            rows = [
                (form.replace("{}", word), label)
                for label in words
                for word in words[label].split()
                for form in own
            ]
            csv.writer(file).writerows([("text", "intent"), *rows])
    spec = lab.spec("ncm", source="text", path=".", tasks=2, encoder=f"hf:{MINILM}", encoder_max_tokens=20)
    done = instaparam("sweep", written(spec), "--trials", "1")
    assert "Of 48 texts, 16 had to be cut" in done.stderr
    instaparam("export", "sweeps/spec", "--out", "best.pt")
    model = sweep.load_model("best.pt")
    assert model.predict(["My hamster is hungry for a walk with the dog", "Thunder and hail"]) == [
        "pets",
        "rain",
    ]
    with pytest.raises(InputError, match="give a list of texts"):
        model.predict("one text")
    with pytest.raises(InputError, match=r"data\.encoder: texts need one"):
        train(lab.spec("ncm", source="text", path=".", tasks=2, encoder=None))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (
            {"encoder": "resnet18"},
            r"spec\.yaml:2: data\.encoder: must be timm:NAME, hf:NAME or module:function",
        ),
        ({"encoder": "net:nothing"}, "net:nothing cannot be loaded"),
        ({"encoder": "net:by_the_batch"}, "by_the_batch"),
        ({"encoder": None, "encoder_layers": 2}, r"encoder_layers: has no effect without data\.encoder"),
        ({"encoder_preprocessing": "plain"}, "is for timm:NAME and hf:NAME"),
        ({"encoder": "timm:resnet18", "encoder_max_tokens": 9}, "is for text, and the data is images"),
        ({"scenario": "rotated"}, "with frozen: true"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(lab, data, reason):
    with pytest.raises(InputError, match=reason):
        sweep.sweep(written(lab.spec(**data)), quiet=True)
    assert not Path("sweeps").exists()
    assert not shards()


def test_a_file_that_the_encoder_reads_counts_as_its_code(lab):
    """The made-up example does not show this change, since none of its pixels is black."""
    code = Path("net.py").read_text().replace("SCALE =", "BLACK = float(open('black.txt').read())\nSCALE =")
    Path("net.py").write_text(
        code.replace("self.linear(pixels)", "self.linear(pixels + BLACK * (pixels == 0))")
    )
    scores = []
    for black in ("0", "1"):
        Path("black.txt").write_text(black)
        scores.append(train(lab.spec("ncm")).test)
        assert lab.encoded() >= 360
    assert scores[0] != scores[1]


def test_a_sweep_does_not_go_on_when_only_the_features_show_a_change(lab, monkeypatch):
    sweep.sweep(lab.spec(), overrides=FEW, out="swept", quiet=True)
    monkeypatch.setenv("SCALE", "2")
    with pytest.raises(InputError, match="was run on other features"):
        sweep.sweep("swept", overrides={"search.trials": 3}, quiet=True)
    with pytest.raises(InputError, match="was run on other features"):
        sweep.confirm("swept", quiet=True)


def test_the_encoding_uses_up_no_budget_of_time(lab, monkeypatch):
    monkeypatch.setenv("PAUSE", "0.6")
    limits = FEW | {"search.time_budget_seconds": 2, "search.max_concurrent": 1}
    sweep.sweep(lab.spec("ncm", samples_per_task=25), overrides=limits, out="swept", quiet=True)
    assert [trial.state for trial in sweep.status("swept").trials] == ["complete"] * 2


def test_a_notebook_gives_its_arrays_and_its_function(lab):
    cell = {"__name__": "__main__"}
    exec("def build():\n    import torch\n    return torch.nn.Flatten()", cell)
    spec = {"data": lab.arrays | {"encoder": cell["build"]}, "method": "ncm"}
    assert train(spec).test.average_accuracy > 0.9


def test_a_cache_that_cannot_be_written_is_named(lab, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(lab.folder / "net.py"))
    with pytest.raises(sweep.SweepError, match="Set XDG_CACHE_HOME"):
        train(lab.spec())
    frozen = lab.spec("ncm", encoder=None) | {"params": {"backbone": "net:build"}}
    assert "each run computes its own features" in instaparam("train", written(frozen)).stderr
