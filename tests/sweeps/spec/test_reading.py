import contextlib
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from instaparam_core import InputError
from sweep.spec import load_spec
from sweep.spec.reading import MAX_BYTES, read_text

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

CLEAN = "name: café\ndata:\n  source: digits\nparams:\n  gamma: 0.25\n"


@pytest.mark.parametrize(
    "raw",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        f"---\n{CLEAN}...\n".encode(),
        f"{CLEAN}protocol:\n  # batch_size: 5\nsearch:\n".encode(),
        b'{\n\t"name":"caf\\u00e9",\n\t"data":{"source":"digits"},\n\t"params":{"gamma":25e-2}\n}',
    ],
)
def test_a_file_saved_another_way_gives_the_same_spec(raw, load):
    Path("other.yaml").write_bytes(raw)
    assert load_spec("other.yaml", searching=True) == load(CLEAN)


@pytest.mark.parametrize("written", ["1e-3", "1E-3", "1.0e-3", ".001", "+0.001", "'0.001'", '"1e-3"'])
def test_ways_to_write_a_number(written, load):
    spec = load(
        f"params: {{graph_lr: {written}}}\nspace: {{mu: [{written}], gamma: {{low: {written}, high: 1}}}}"
    )
    assert spec.params["graph_lr"] == spec.space["mu"].choices[0] == spec.space["gamma"].low == 0.001


@pytest.mark.parametrize("written", ["10", "10.0", "1e1", "'10'", "010", "1_0"])
def test_ways_to_write_a_whole_number(written, load):
    spec = load(f"seed: {written}\nparams: {{crop: {written}}}\nspace: {{crop: {{low: 1, high: {written}}}}}")
    assert repr((spec.seed, spec.params["crop"], spec.space["crop"].high)) == "(10, 10, 10)"


@pytest.mark.parametrize("written", ["false", "False", "FALSE", "no", "off"])
def test_ways_to_write_false(written, load):
    assert load(f"params: {{flip: {written}}}").params["flip"] is False


@pytest.mark.parametrize("name", ["1.10", "no", "true", "2024-01-31", "1,5"])
def test_a_name_is_always_text(name, load):
    assert load(f"name: {name}").name == name
    assert load("", f"name={name}").name == name


def test_anchors_and_merges(load):
    space = load("""
        space:
          graph_lr: &rate {low: 1e-4, high: 1e-2, log: true}
          controller_lr: *rate
          gamma: {<<: *rate, high: 1}
    """).space
    assert space["controller_lr"] == space["graph_lr"]
    assert space["gamma"].written() == {"low": 1e-4, "high": 1, "log": True}


def test_a_flag_changes_only_one_use_of_an_alias(load):
    space = load("space: {mu: &a {low: 0, high: 1}, gamma: *a}", "space.mu.high=0.5").space
    assert (space["mu"].high, space["gamma"].high) == (0.5, 1)


def test_a_list_without_spaces_is_not_taken_for_decimal_commas(load):
    assert load("space: {ewc_lambda: [0,1,10]}").space["ewc_lambda"].choices == (0, 1, 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "2: seed: is given twice, first at sweep.yaml:1."),
        ("params: {<<: {}, mu: 1, mu: 0}", "1: params.mu: is given twice"),
        (
            "params:\n\tgamma: 1",
            r"2: is not valid YAML: while scanning for the next token, found character '\t'",
        ),
        ("params:\n\xa0\xa0gamma: 1", "2: holds a no-break space."),
        ("params:\n  gamma:\xa01", "2: holds a no-break space."),
        ("params:\n  gamma: 0,5", '2: params.gamma: must be a valid number, not "0,5".'),
        ("params: {gamma: 0,5}", "1: params.5: instaparam has no such parameter."),
        ("space: {mu: [0,1, 0,5]}", "1: space.mu: 0,1 has a comma. Write 0.1,"),
        ("space: {mu: [0,05]}", "1: space.mu: 0,05 has a comma. Write 0.05,"),
        ("seed: 1,000", '1: seed: must be a valid integer, not "1,000".'),
        ("seed: 1\n---\nseed: 2", "2: is not valid YAML: expected a single document"),
        ("seed: !!python/name:os.getcwd ''", "1: seed: the YAML tag !!python/name:os.getcwd is not allowed."),
        ("seed: *none", "1: is not valid YAML: found undefined alias"),
        ("seed: 1\nname: a\x00b", "2: holds the control character U+0000."),
        ("```yaml\nseed: 1", "1: is not valid YAML"),
        ("params: {{gamma: 1}}", "1: params: a key must be a name."),
        ("params: {<<: 3}", "1: is not valid YAML: while constructing a mapping"),
        ('name: "\\ud800"', " is not valid YAML"),
    ],
)
def test_faulty_text_is_refused_with_its_line(text, message, refusal):
    assert refusal(text).startswith(f"sweep.yaml:{message}")


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b"", "is empty"),
        (b"- digits\n", "is not a mapping"),
        (b"seed: 1\nname: caf\xe9\n", ":2: is not UTF-8"),
        (b"#" * (MAX_BYTES + 1), "larger than 256 KiB"),
    ],
    ids=["empty", "list", "latin-1", "huge"],
)
def test_a_file_that_is_no_spec(raw, message):
    Path("sweep.yaml").write_bytes(raw)
    with pytest.raises(InputError, match=message):
        load_spec("sweep.yaml", searching=True)


def doubling(step):
    return "origin:\n  a0: &a0 {x: 1}\n" + "".join(
        f"  a{i + 1}: &a{i + 1} {step.replace('@', f'*a{i}')}\n" for i in range(15)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("origin: " + "[" * 600, "nested more than 20 deep"),
        ("origin: &a {b: *a}", "holds itself"),
        ("origin: &a {<<: *a}", "holds itself"),
        (doubling("[@, @]"), "more than 20,000 values"),
        (doubling("{<<: [@, @]}"), "more than 20,000 values"),
    ],
    ids=["nesting", "loop", "merge loop", "aliases", "merges"],
)
def test_limits(text, message, refusal):
    assert message in refusal(text)


def test_a_text_that_is_read_again_is_not_changed_by_the_first_reader():
    first = read_text("params: {lr: [1]}", "sweep.yaml")
    first.data["params"]["lr"].append(2)
    first.rename(("params", "lr"), "rate")
    second = read_text("params: {lr: [1]}", "sweep.yaml")
    assert (second.data, ("params", "lr") in second.places) == ({"params": {"lr": [1]}}, True)


def test_a_mapping_may_hold_paths_tuples_and_numpy_values_and_is_left_alone():
    source = {
        "data": {"source": "npz", "path": Path("x.npz")},
        "params": {"γ": np.float32(0.5)},
        "space": {"iterations": np.arange(1, 3), "crop": range(2), "mu": (0.1, 0.2)},
    }
    spec = load_spec(source, searching=True)
    assert spec.data.path == str(Path.cwd() / "x.npz")
    assert spec.params["gamma"] == 0.5
    assert [entry.written() for entry in spec.space.values()] == [[1, 2], [0, 1], [0.1, 0.2]]
    assert list(source["params"]) == ["γ"]


def test_a_mapping_has_limits_too():
    loop = {}
    loop["origin"] = loop
    with pytest.raises(InputError, match="holds itself"):
        load_spec(loop, searching=True)
    with pytest.raises(InputError, match=r"^seed: .* not a set"):
        load_spec({"seed": {1}}, searching=True)


# YAML wants control characters and line separators escaped, where JSON lets some of them stand.
text = partial(st.text, st.characters(exclude_categories=["C", "Zl", "Zp"], include_characters="\t\n"))
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(text(max_size=5), inner, max_size=4),
    max_leaves=8,
)


@seeded
@given(json_values, st.sampled_from([None, 2, "\t"]), st.booleans(), st.sampled_from([None, (",", ":")]))
def test_json_is_read_as_the_json_module_reads_it(value, indent, ascii_only, separators):
    written = json.dumps({"origin": value}, indent=indent, ensure_ascii=ascii_only, separators=separators)
    assert repr(read_text(written, "spec.json").data) == repr(json.loads(written))


@seeded
@given(
    st.lists(st.sampled_from([*":,-?[]{}#'\"|>%\\\t\n ", "a: ", "<<: ", "&a ", "*a", "!!int ", "1", "\\U9"]))
)
def test_any_text_is_read_or_refused(pieces):
    with contextlib.suppress(InputError):
        read_text("".join(pieces), "sweep.yaml")
