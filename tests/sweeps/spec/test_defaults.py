"""Writing out a default changes nothing, and a default suits the data."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from search_spaces import preset_names
from sweep.commands.opening import read_spec
from sweep.exports.specs import exported_run
from sweep.results import Results
from sweep.spec import dump_spec, load_spec, trial_params

FORMAT_1 = Path(__file__).parents[1] / "store/format_1"


def reading(data):
    return data.high_byte, data.takes_given_tasks


def test_a_new_spec_with_the_keys_of_format_1_is_read_as_one_without_them(load):
    short = "data: {source: folder, path: set, tasks: 2%s}\n"
    long = (
        short % ", image_size: null, class_order_seed: null, validation: 0.1, samples_per_task: null, blur: 0"
    )
    for text in (long, long + "origin: {author: me}"):
        assert load(text) == load(short % "")
        assert reading(load(text).data) == (False, True)


def test_each_default_can_be_written_out_alone():
    plain = {"data": {"source": "folder", "path": "set"}, "method": "slda"}
    spec = load_spec(plain, searching=True)
    for section in ("data", "protocol", "objective", "search", "resources", "params"):
        for key, value in spec.model_dump()[section].items():
            spelled = plain | {section: plain.get(section, {}) | {key: value}}
            assert load_spec(spelled, searching=True) == spec


@pytest.mark.parametrize("name", ["best.yaml", "best.json", "sweep/spec.yaml"])
def test_format_1_goes_on_with_its_stream(name):
    file = Path(shutil.copytree(FORMAT_1, "old")) / name
    text = file.read_text().replace("digits", "folder").replace("path: null", "path: set")
    file.write_text(text.replace('"path": null', '"path": "set"'))
    assert reading(read_spec(file, searching=False).data) == (True, False)
    if name.endswith("json"):
        assert reading(read_spec(json.loads(file.read_text()), searching=False).data) == (True, False)
    if name.startswith("sweep"):
        assert reading(Results.read(file.parent).spec.data) == (True, False)


def test_the_export_of_a_confirmed_sweep_of_format_1_keeps_its_high_bytes():
    file = Path(shutil.copytree(FORMAT_1 / "sweep", "old")) / "confirmation.json"
    file.write_text(file.read_text().replace('"digits"', '"folder"'))
    assert exported_run(Results.read("old"), 2).data.high_byte


def test_a_later_export_without_its_high_byte_line_is_not_of_format_1(load):
    document = yaml.safe_load(dump_spec(load("data: {source: folder, path: set}")))
    del document["data"]["high_byte"]
    assert not read_spec(document | {"origin": {"sweep_id": "1"}}, searching=True).data.high_byte


@pytest.mark.parametrize(
    ("data", "mirrored"),
    [
        ("source: cifar10", True),
        ("source: CIFAR-100", True),
        ("source: tiny_imagenet", True),
        ("source: cifar10, scenario: rotated", False),
        ("source: cifar10, scenario: permuted", False),
        ("source: digits", False),
        ("source: fashion_mnist", False),
        ("source: npz, path: a.npz", False),
    ],
)
def test_only_data_that_is_known_to_allow_it_is_mirrored(data, mirrored, load):
    text = f"data: {{{data}}}\nspace: {{model: [compact, paper]}}\n"
    spec = load(text)
    assert [trial_params(spec, point)["flip"] for point in (None, {"model": "paper"})] == [mirrored] * 2
    assert load(text + f"params: {{flip: {not mirrored}}}").params["flip"] is not mirrored
    assert load(text, "method=slda").params["flip"] is mirrored


@pytest.mark.parametrize(
    ("base", "body", "mirrored"),
    [
        ("BaseModel", "flip: bool = False", False),
        ("BackboneLearner.Params", "flip: bool = False", False),
        ("BackboneLearner.Params", "pull: float = 0", True),
    ],
)
def test_a_users_own_flip_keeps_its_default(base, body, mirrored, method, load):
    spec = load(method(body, base=base) + "data: {source: cifar10}", searching=False)
    assert spec.params["flip"] is mirrored


@pytest.mark.parametrize("preset", [name for name in preset_names() if name.startswith(("cifar", "tiny"))])
def test_a_preset_mirrors_a_copy_of_its_data(preset):
    assert load_spec(preset, ["data.source=npz", "data.path=a.npz"], searching=False).params["flip"]
