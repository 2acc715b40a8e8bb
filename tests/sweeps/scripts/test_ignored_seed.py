"""A script that writes the same matrix on every seed has given one measurement."""

import shlex
import sys

import pytest
import yaml

import sweep
from instaparam_core.metrics import score
from sweep.results.comparison import Ranking, Row, difference
from sweep.results.quantities import ACCURACY, FORGETTING
from sweep.store.records import Contender, SeedResult
from tests.commands import instaparam
from tests.sweeps.in_process import in_process

SCRIPT = """
import json, os, sys
level = float(sys.argv[1]) - 0.02 * (sys.argv[3] == "test")
json.dump([[level], [level, level]], open(os.environ["INSTAPARAM_RESULT"], "w"))
"""
METHOD = {"command": f"{shlex.quote(sys.executable)} -IS fixed.py {{level}} {{seed}} {{split}}"}
OBJECTIVE = {"maximize": "average_accuracy"}


def contender(*accuracies, script=True):
    """It forgets whatever it lacks of a perfect score."""
    common = {"name": "", "class_order_seed": None, "validation": None, "error": None, "cpu_seconds": 1}
    runs = [
        SeedResult(seed=seed, test=score([[1.0], [own, own]]), **common)
        for seed, own in enumerate(accuracies)
    ]
    return Contender(trial=0, params={}, runs=runs, script=script, test_images=[] if script else [5000] * 2)


FIXED, VARIED = contender(0.9, 0.9, 0.9), contender(0.79, 0.8, 0.81)


@pytest.mark.parametrize("quantity", [ACCURACY, FORGETTING], ids=lambda quantity: quantity.name)
@pytest.mark.parametrize(
    ("winners", "bold"),
    [
        ({"a": FIXED, "b": contender(0.5, 0.5, 0.5)}, ""),
        ({"a": FIXED, "b": VARIED}, "ab"),
        ({"a": FIXED, "b": VARIED, "c": contender(0.31, 0.3, 0.29)}, "ab"),
        ({"a": contender(0.77, 0.77, 0.77), "b": VARIED}, "ab"),
        ({"a": contender(0.5, 0.5, 0.5), "b": VARIED}, "b"),
        ({"a": contender(0.5, 0.5, 0.5), "b": contender(0.8, 0.8, 0.8, script=False)}, "ab"),
        ({"a": contender(0.9, 0.9, 0.9, script=False), "b": contender(0.8, 0.8, 0.8, script=False)}, "a"),
    ],
    ids=["both", "leads", "a third", "just below", "far below", "no noise known", "two Learners"],
)
def test_one_measurement_beats_nobody(quantity, winners, bold):
    assert Ranking([Row(*row) for row in winners.items()], [quantity]).unbeaten(quantity) == set(bold)


def test_it_is_behind_by_the_prediction_interval_of_its_rival():
    found = difference(ACCURACY, Row("a", VARIED), Row("b", contender(0.5, 0.5, 0.5))).estimate
    assert found.high - found.mean == pytest.approx(4.303 * 0.01 * (4 / 3) ** 0.5, rel=1e-3)


def written(folder, **spec):
    (folder / "code").mkdir()
    (folder / "code/fixed.py").write_text(SCRIPT)
    (folder / "code/spec.yaml").write_text(yaml.safe_dump(spec | {"objective": OBJECTIVE}))
    return folder / "code/spec.yaml"


def test_neither_a_race_nor_confirm_calls_its_lead_real(tmp_path):
    space = {"level": {"low": 0.5, "high": 0.9}}
    spec, out = written(tmp_path, method=METHOD, params={"level": 0.5}, space=space), tmp_path / "out"
    with in_process():
        summary = instaparam("sweep", spec, "--out", out, "--budget", 12).stdout
        verdict = instaparam("confirm", out, "--top", 1, "--seeds", 3).stdout
    status = sweep.status(out)
    assert status.trials[status.best].seeds > 1
    assert "(validation, one measurement)" in summary
    assert "by more than noise" not in summary
    assert verdict.startswith(f"Trial {status.best} leads trial 0 on one measurement, which may be chance.")
    assert status.confirmation.trials[0].test_minus_trial_0.average_accuracy.low < 0
    for table in (summary, verdict, sweep.export(out, format="markdown")):
        assert "validation and test by itself, which was not checked" in table
        assert "one measurement" in table


def test_a_comparison_says_so_and_gives_no_spread(tmp_path):
    rows = {f"at {level}": {"method": METHOD, "space": {"level": [level]}} for level in (0.62, 0.72)}
    for row in rows.values():
        row["params"] = {"level": row["space"]["level"][0]}
    with in_process():
        found = sweep.compare(
            written(tmp_path, methods=rows, seeds=3), out=tmp_path / "out", trials=1, quiet=True
        )
    assert [(cell.one_measurement, cell.best_in) for cell in found.cells] == [(True, [])] * 2
    table = sweep.export(tmp_path / "out", spread="std")
    assert "| at 0.72 | 70.00 | 0.00 |" in table
    assert "at 0.62 and at 0.72 wrote the same matrix on every seed" in table
    assert "no method clearly wins" in instaparam("status", tmp_path / "out").stdout
