"""Hands out the runs of one sweep or of many. While one waits for a rung, the others fill its cores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sweep.messages import SweepError
from sweep.runner.jobs import Job, Progress
from sweep.schedule.lane import Lane


class Schedule:
    """Lane i takes the runner's supplies i. Earlier lanes go first, so that results come in early."""

    def __init__(self, lanes: Sequence[Lane]) -> None:
        self._lanes = lanes
        self._running: set[str] = set()
        """The names of the runs in training. A lane that wants one of them too waits for its result."""
        for lane in lanes:
            with _alone(lane):
                lane.advance()

    @property
    def exhausted(self) -> bool:
        return all(lane.over for lane in self._lanes)

    def next_job(self) -> Job | None:
        for index, lane in enumerate(self._lanes):
            with _alone(lane):
                if job := lane.next_job(self._running):
                    self._running.add(job.name)
                    return replace(job, supplies=index)
        return None

    def record(self, job: Job, progress: Progress) -> bool:
        lane = self._lanes[job.supplies]
        with _alone(lane):
            if not lane.over and lane.record(job, progress):
                return True
        self._running.discard(job.name)
        return False


@contextmanager
def _alone(lane: Lane) -> Iterator[None]:
    """A sweep that gives up need not stop the others. Its running jobs end at their next report."""
    try:
        yield
    except SweepError as error:
        lane.over = True
        lane.listener.failed(error)
