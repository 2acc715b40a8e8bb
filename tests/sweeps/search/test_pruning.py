import sweep
from sweep.search import pruning
from sweep.search.full_runs import FullRuns
from sweep.spec import Objective
from tests.sweeps.records import run_record, trial_of
from tests.sweeps.reports.fabricated import results
from tests.sweeps.search.scripted import LENGTHS
from tests.sweeps.toy import sweep_in_process, toy_spec


def should_prune(trial, complete, **objective):
    return pruning.should_prune(trial, complete, Objective(**objective))


def record(*running_accuracies, state="running", first_scored_task=1):
    matrix = [[accuracy] * (task + 1) for task, accuracy in enumerate(running_accuracies)]
    return run_record(matrix, state=state, first_scored_task=first_scored_task)


def complete(**settings):
    return [record(*[a] * 5, state="complete", **settings) for a in (0.7, 0.8, 0.9)]


def test_a_trial_below_the_median_is_cut():
    assert should_prune(record(0.9, 0.79), complete())
    assert not should_prune(record(0.1, 0.81), complete())


def test_a_trial_that_starts_well_and_then_forgets_is_not_spared():
    assert should_prune(record(1.0, 1.0, 0.6), complete())


def test_nothing_is_cut_before_forgetting_exists():
    assert not should_prune(record(0.1), complete())
    assert not should_prune(record(0.1, 0.1, first_scored_task=2), complete(first_scored_task=2))
    assert should_prune(record(0.1, 0.1, 0.1, first_scored_task=2), complete(first_scored_task=2))


def test_neither_trial_0_nor_an_early_trial_is_cut():
    sweep = results(*(trial_of(run) for run in complete()), search={"pruner": "median"})
    assert [FullRuns(sweep, LENGTHS).stops(sweep, number, record(0.1, 0.1)) for number in (0, 9)] == [
        False,
        True,
    ]
    assert not should_prune(record(0.1, 0.1), complete()[:2])


def test_the_pruner_knows_as_much_after_a_resume(tmp_path):
    space = {"lr": [0.02, 0.03, 1e-9]}
    spec = toy_spec(tmp_path, space=space, search={"sampler": "grid", "pruner": "median"})
    sweep_in_process(spec, tmp_path / "out", ["search.trials=3"])
    sweep_in_process(spec, tmp_path / "out")
    status = sweep.status(tmp_path / "out")
    last = status.trials[3]
    assert (last.state, last.validation, len(last.partial_matrix)) == ("pruned", None, 2)
    assert status.study().trials[3].state.name == "PRUNED"


def test_only_the_latest_hundred_complete_trials_are_compared():
    weak, strong = record(0.2, 0.2, state="complete"), record(0.9, 0.9, state="complete")
    assert should_prune(record(0.5, 0.5), [weak] * 200 + [strong] * 51)
    assert not should_prune(record(0.5, 0.5), [weak] * 200 + [strong] * 49)
