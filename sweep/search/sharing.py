"""Several sweeps on one runner. Whenever one waits for a round to end, the others fill its cores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sweep.messages import SweepError
from sweep.runner.jobs import Job, Progress, Schedule


@dataclass
class Lane:
    """One sweep's schedules. The next is asked for once all jobs of the one before have ended."""

    stages: Iterator[Schedule]
    on_failure: Callable[[SweepError], None]
    schedule: Schedule | None = None
    running: int = 0
    over: bool = False


class SharedSchedule:
    """Lane i takes the runner's supplies i. Earlier lanes go first, so that results come in early."""

    def __init__(self, lanes: Sequence[Lane]) -> None:
        self._lanes = lanes
        for lane in lanes:
            with _alone(lane):
                _advance(lane)

    @property
    def exhausted(self) -> bool:
        return all(lane.over for lane in self._lanes)

    def next_job(self) -> Job | None:
        for index, lane in enumerate(self._lanes):
            with _alone(lane):
                if job := _next_job(lane):
                    lane.running += 1
                    return replace(job, supplies=index)
        return None

    def record(self, job: Job, progress: Progress) -> bool:
        lane = self._lanes[job.supplies]
        with _alone(lane):
            if lane.schedule and not lane.over:
                if lane.schedule.record(job, progress):
                    return True
                lane.running -= 1
                _advance(lane)
        return False


def _next_job(lane: Lane) -> Job | None:
    while lane.schedule and not lane.over:
        schedule = lane.schedule
        if job := schedule.next_job():
            return job
        _advance(lane)  # a schedule may learn only by being asked that it has no job left
        if lane.schedule is schedule:
            break
    return None


def _advance(lane: Lane) -> None:
    while not (lane.over or lane.running) and (lane.schedule is None or lane.schedule.exhausted):
        lane.schedule = next(lane.stages, None)
        lane.over = lane.schedule is None


@contextmanager
def _alone(lane: Lane) -> Iterator[None]:
    """A sweep that gives up does not stop the others. Its running jobs end at their next report."""
    try:
        yield
    except SweepError as error:
        lane.over = True
        lane.on_failure(error)
