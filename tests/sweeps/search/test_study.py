import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import sweep
from tests.sweeps.search.quick import quick_spec
from tests.sweeps.toy import sweep_in_process


def stored_study(directory):
    storage = JournalStorage(JournalFileBackend(str(directory / "study.journal")))
    return optuna.load_study(study_name="toy", storage=storage)


def assert_agrees(study, directory):
    trials = sweep.status(directory).trials
    assert [direction.name for direction in study.directions] == ["MAXIMIZE", "MINIMIZE"]
    assert [(t.number, t.params["lr"], t.values) for t in study.trials] == [
        (t.number, t.params["lr"], [t.validation.average_accuracy, t.validation.average_forgetting])
        for t in trials
    ]


def test_the_study_holds_both_metrics_under_the_trials_numbers(tmp_path):
    sweep_in_process(quick_spec(tmp_path), tmp_path / "out")
    assert_agrees(stored_study(tmp_path / "out"), tmp_path / "out")
    assert_agrees(sweep.status(tmp_path / "out").study(), tmp_path / "out")


@pytest.mark.parametrize(
    "damage",
    [
        lambda journal: journal[:-9],
        lambda journal: journal[: journal.rindex(b"\n", 0, -1) + 1],
        lambda journal: journal[:200] + b"\0" * 50 + journal[250:],
        lambda journal: b"",
    ],
    ids=["torn last line", "lost last line", "hole", "empty"],
)
def test_a_damaged_journal_is_written_afresh(tmp_path, damage):
    spec, journal = quick_spec(tmp_path), tmp_path / "out" / "study.journal"
    before = sweep_in_process(spec, tmp_path / "out", ["search.trials=3"])
    journal.write_bytes(damage(journal.read_bytes()))
    journal.with_name("study.journal.lock").symlink_to(journal)  # as Optuna's own lock is left by a kill
    after = sweep_in_process(spec, tmp_path / "out")
    assert [after.trials[number] for number in range(3)] == list(before.trials.values())
    assert len(after.trials) == 6
    assert_agrees(stored_study(tmp_path / "out"), tmp_path / "out")


def test_a_damaged_record_is_named_and_its_trial_can_be_run_again(tmp_path):
    spec, record = quick_spec(tmp_path), tmp_path / "out" / "trials" / "trial-0002.json"
    before = sweep_in_process(spec, tmp_path / "out")
    record.write_text(record.read_text()[:100])
    with pytest.raises(sweep.InputError, match=r"0002\.json is damaged.*Delete it"):
        sweep.status(tmp_path / "out")
    record.unlink()
    after = sweep_in_process(spec, tmp_path / "out")
    assert [trial.scores for trial in after.trials.values()] == [
        trial.scores for trial in before.trials.values()
    ]
    assert_agrees(stored_study(tmp_path / "out"), tmp_path / "out")
