"""Hands out the runs of one sweep or of many. While one waits for a rung, the others fill its cores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sweep.messages import SweepError
from sweep.runner.jobs import Job, Progress
from sweep.schedule.run_queue import RunQueue


class Schedule:
    """Queue i takes the runner's sweep_inputs i. Earlier queues go first, so that results come in early."""

    def __init__(self, queues: Sequence[RunQueue]) -> None:
        self._queues = queues
        self._running: set[str] = set()
        """The names of the runs in training. A queue that wants one of them too waits for its result."""
        for queue in queues:
            with _failing_only(queue):
                queue.advance()

    @property
    def exhausted(self) -> bool:
        return all(queue.over for queue in self._queues)

    def next_job(self) -> Job | None:
        for index, queue in enumerate(self._queues):
            with _failing_only(queue):
                if job := queue.next_job(self._running):
                    self._running.add(job.name)
                    return replace(job, sweep=index)
        return None

    def record(self, job: Job, progress: Progress) -> bool:
        queue = self._queues[job.sweep]
        with _failing_only(queue):
            if not queue.over and queue.record(job, progress):
                return True
        self._running.discard(job.name)
        return False


@contextmanager
def _failing_only(queue: RunQueue) -> Iterator[None]:
    """A sweep that gives up need not stop the others. Its running jobs end at their next report."""
    try:
        yield
    except SweepError as error:
        queue.over = True
        queue.listener.failed(error)
