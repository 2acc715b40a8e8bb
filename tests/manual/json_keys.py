"""Sets a page's table of JSON keys against what the commands print and the functions return."""

import json
import re

import sweep
from tests.commands import instaparam
from tests.sweeps.in_process import in_process

SPEC = {
    "data": {"source": "digits", "samples_per_task": 60, "tasks": 2},
    "protocol": {"evaluate_every": 3},
    "params": {"backbone": "identity"},
}
INTERVAL = {"mean", "std", "low", "high"}
ESTIMATED = {"average_accuracy", "average_forgetting"}
CURVE = {"batch", "accuracies"}
ROW_OF_A_RUN = 4
"""The first release's table lacks this row."""


def outcomes_by_row(folder):
    """For each row of the table, in its order: the JSON, and the same from Python."""
    single, table, out, compared = (folder / name for name in ("one.json", "all.json", "one", "all"))
    single.write_text(json.dumps(SPEC | {"method": "finetune"}))
    table.write_text(json.dumps(SPEC | {"methods": ["finetune"]}))

    def printed(*arguments):
        return json.loads(instaparam(*arguments, "--json").stdout)

    def part(pair, key, *index):
        text, value = pair[0][key], getattr(pair[1], key)
        return (text[index[0]], value[index[0]]) if index else (text, value)

    with in_process():
        train = printed("train", single), sweep.train(single, quiet=True)
        returned = sweep.sweep(single, out=out, trials=8, quiet=True)
        status = printed("status", out), returned
        trial = printed("status", out, "--trial", 0), returned.trials[0]
        confirm = printed("confirm", out, "--seeds", 2), sweep.confirm(out, seeds=2, quiet=True)
        vary = ["--seeds", 2, "--vary", "iterations"]
        varied = printed("confirm", out, *vary), sweep.confirm(out, seeds=2, vary="iterations", quiet=True)
        comparison = printed("compare", table, "--out", compared, "--trials", 1), sweep.status(compared)
    confirmed, method = part(confirm, "trials", 0), part(comparison, "cells", 0)
    assert train[0]["curve"][0].keys() >= CURVE
    for estimates in (confirmed[0]["validation"], confirmed[0]["test"], method[0]["test"]):
        assert all(estimates[metric].keys() >= INTERVAL for metric in ESTIMATED)
    scores, run = part(train, "test"), part(trial, "runs", 0)
    value = part(varied, "values", 0)
    return [scores, train, status, trial, run, confirm, confirmed, comparison, method, varied, value]


def assert_keys_are_as_listed(page, outcomes, *, every_row=True):
    """New rows go last, so that an earlier release's table is the beginning of today's."""
    section = page.read_text(encoding="utf-8").partition("\n## JSON\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.*?) \| (.*) \|$", section, re.M)[1:]
    assert rows
    if not any(subject.startswith(("a run", "a trial's run")) for subject, _ in rows):
        outcomes = outcomes[:ROW_OF_A_RUN] + outcomes[ROW_OF_A_RUN + 1 :]
    for (subject, keys), (printed, returned) in zip(rows, outcomes, strict=every_row):
        listed = set(re.findall(r"`(\w+)`", keys)) - INTERVAL - CURVE - ESTIMATED
        assert listed
        assert listed - printed.keys() == set(), subject
        assert [key for key in listed if not hasattr(returned, key)] == [], subject
