"""Several sweeps on one schedule, as in a comparison."""

from unittest import mock

from sweep.runner.jobs import Progress
from sweep.schedule.schedule import Schedule
from tests.sweeps.search.scripted import peak, queue_of, reports_of, unstarted


def finish(schedule, job):
    return [schedule.record(job, report) for report in reports_of(job.run, peak)]


def test_later_sweeps_fill_the_cores_while_an_earlier_one_waits_for_a_rung():
    schedule = Schedule([queue_of(unstarted("search.trials=6", f"seed={seed}")) for seed in (0, 1)])
    first_rungs = list(iter(schedule.next_job, None))
    assert [job.sweep for job in first_rungs] == [0] * 7 + [1] * 7  # trial 0 has a full run too
    for job in first_rungs[7:]:
        assert finish(schedule, job) == [True, False]
    promoted = schedule.next_job()
    assert (promoted.sweep, promoted.config.short, schedule.exhausted) == (1, False, False)


def test_a_run_that_two_sweeps_want_is_not_trained_by_both_at_once():
    schedule = Schedule([queue_of(unstarted("search.trials=1")) for _ in range(2)])
    assert (schedule.next_job().sweep, schedule.next_job()) == (0, None)


def test_a_sweep_that_gives_up_has_its_other_jobs_stopped_and_the_others_go_on():
    queues = [queue_of(unstarted("search={trials: 4, pruner: none}", f"seed={seed}")) for seed in (0, 1)]
    queues[0].listener = mock.Mock()
    schedule = Schedule(queues)
    *failing, last = (schedule.next_job() for _ in range(4))
    assert not any(schedule.record(job, Progress(error="no use")) for job in failing)
    assert not schedule.record(last, Progress())
    [failure] = queues[0].listener.failed.call_args_list
    assert str(failure.args[0]).endswith("all failed for one reason: no use")
    assert schedule.next_job().sweep == 1
