from sweep.messages import SweepError
from sweep.runner.jobs import Job, Progress
from sweep.search.sharing import Lane, SharedSchedule

DONE = Progress(finished=True)


class Jobs:
    def __init__(self, *names):
        self.waiting = list(names)

    @property
    def exhausted(self):
        return not self.waiting

    def next_job(self):
        return Job(name=self.waiting.pop(0), run=None) if self.waiting else None

    def record(self, job, progress):
        if progress.error:
            raise SweepError(progress.error)
        return not progress.finished


def test_later_sweeps_fill_the_cores_while_an_earlier_one_waits():
    shared = SharedSchedule(
        [Lane(iter([Jobs("a"), Jobs("a's seed")]), None), Lane(iter([Jobs("b", "c")]), None)]
    )
    a, b = shared.next_job(), shared.next_job()
    assert [(job.name, job.supplies) for job in (a, b)] == [("a", 0), ("b", 1)]
    assert not shared.record(a, DONE)
    seed, c = shared.next_job(), shared.next_job()
    assert (seed.name, c.name, shared.next_job(), shared.exhausted) == ("a's seed", "c", None, False)
    for job in (b, c, seed):
        shared.record(job, DONE)
    assert shared.exhausted


def test_a_sweep_that_gives_up_has_its_other_jobs_stopped():
    failures = []
    shared = SharedSchedule(
        [Lane(iter([Jobs("a", "b", "c")]), failures.append), Lane(iter([Jobs("d")]), None)]
    )
    a, b = shared.next_job(), shared.next_job()
    assert not shared.record(a, Progress(error="no use"))
    assert not shared.record(b, Progress())
    assert ([*map(str, failures)], shared.next_job().name) == (["no use"], "d")
