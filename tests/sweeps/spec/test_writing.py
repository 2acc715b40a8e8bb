import json
import pickle
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from instaparam_core import InputError
from sweep.spec import Spec, dump_spec, load_spec, read_stored_spec
from sweep.spec.reading import read_text
from tests.sweeps.presets import SWEEP_PRESETS

CONDITIONAL = """
    data: {source: npz, path: x.npz}
    space:
      model: [compact, paper]
      optimizer: [adam, sgd]
      momentum: {low: 0, high: 0.9, step: 0.3, when: {optimizer: sgd}}
    objective: {min_accuracy: 0.5}
    search: {sampler: grid}
"""


@pytest.mark.parametrize("name", [*SWEEP_PRESETS, None])
def test_a_dumped_spec_loads_as_itself_from_any_folder(name, load):
    spec = load_spec(name, searching=True) if name else load(CONDITIONAL)
    Path("elsewhere").mkdir()
    stored = Path("elsewhere/spec.yaml")
    stored.write_text(dump_spec(spec), encoding="utf-8")

    assert load_spec(stored, searching=True) == spec
    assert dump_spec(read_stored_spec(stored)) == dump_spec(spec)
    assert Spec.model_validate(json.loads(json.dumps(spec.model_dump(mode="json")))) == spec


def test_a_spec_crosses_processes_with_its_folder(load):
    spec = load(CONDITIONAL)
    copy = pickle.loads(pickle.dumps(spec))
    assert (copy, copy.method_folder) == (spec, Path.cwd())
    assert spec != spec.model_copy(update={"seed": 1})


def test_a_single_run_is_dumped_without_the_search(load):
    spec = load("params: {gamma: 0.1}", searching=False)
    document = spec.run().model_dump(mode="json")
    assert list(document) == ["name", "data", "protocol", "method", "seed", "params", "resources", "files"]
    assert yaml.safe_load(dump_spec(spec.run())) == document

    exported = document | {"origin": {"trial": 3}}
    assert load_spec(exported, searching=False) == Spec.model_validate(exported) == spec


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[: text.index("objective")], "resources: is missing"),
        (lambda text: text.replace("seed: 0", "seed: x"), "seed: must be a valid integer"),
        (lambda text: text.replace("optimizer: sgd}", "optimizer: lion}"), "can never hold"),
    ],
)
def test_a_damaged_stored_spec_is_an_input_error(damage, message, load):
    Path("stored.yaml").write_text(damage(dump_spec(load(CONDITIONAL))))
    with pytest.raises(InputError, match=rf"^stored\.yaml.*{message}"):
        read_stored_spec("stored.yaml")


def test_a_missing_stored_spec_is_an_input_error():
    with pytest.raises(InputError, match=r"^stored\.yaml: cannot be read"):
        read_stored_spec("stored.yaml")


scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.text("019.,_eE+-: #~<")
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.dictionaries(st.text(), scalars | st.lists(scalars), max_size=4))
@example({"<<": ["1e3", "0,5", "nULL", "no", "a:\xa0b", "\x85", "", 0, 5, -0.0, 5e-324, 0.1 + 0.2]})
def test_any_values_are_read_back_bit_for_bit(params):
    spec = Spec(name="a", data={"source": "digits"}, params=params)
    assert repr(read_text(dump_spec(spec), "spec.yaml").data["params"]) == repr(params)
