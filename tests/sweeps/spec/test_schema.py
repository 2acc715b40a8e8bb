import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from search_spaces import preset_text
from sweep.spec import load_spec
from sweep.spec.reading import read_text
from tests.sweeps.presets import SWEEP_PRESETS
from tests.sweeps.spec.schema import json_schema

DOCS = Path(__file__).parents[3] / "docs"


@pytest.fixture(scope="module")
def validator():
    Draft202012Validator.check_schema(json_schema())
    return Draft202012Validator(json_schema())


def test_the_published_schema_is_current():
    published = json.loads((DOCS / "spec.schema.json").read_text(encoding="utf-8"))
    assert published == json_schema(), "`make docs` writes it again"


@pytest.mark.parametrize("name", SWEEP_PRESETS)
def test_a_preset_fits_the_schema_as_written_and_as_resolved(name, validator):
    validator.validate(read_text(preset_text(name), name).data)
    validator.validate(load_spec(name, searching=True).model_dump(mode="json"))


@pytest.mark.parametrize(
    ("keys", "valid"),
    [
        ({"origin": {"trial": 3}}, True),
        ({"search": {"pruner": None}}, True),
        ({"space": {"a": {"choices": [1], "when": {"b": "x", "c": [1, 2]}}}}, True),
        ({"serach": {}}, False),
        ({"method_folder": "/"}, False),
        ({"objective": {"min_accuracy": 80}}, False),
        ({"space": {"a": {"min": 0, "max": 1}}}, False),
        ({"space": {"a": 0.5}}, False),
    ],
)
def test_the_schema_tells_right_from_wrong(keys, valid, validator):
    assert validator.is_valid({"data": {"source": "digits"}} | keys) == valid
