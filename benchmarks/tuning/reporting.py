"""A problem's scores as a worker would report them, on a stream of two tasks."""

from benchmarks.tuning.problem import Problem
from instaparam_core.measurements import Measurements
from sweep.runner.jobs import Job, Progress
from sweep.store.records import Manifest


def manifest() -> Manifest:
    classes, images = [["a", "b"]] * 2, [500] * 2
    return Manifest(id="", created_at=0, data_fingerprint="", task_classes=classes, validation_images=images)


def progress_of(problem: Problem, job: Job) -> Progress:
    scores = problem.run(job.run.params, job.run.seed, job.run.data.samples_per_task)
    if scores is None:
        # Three failures with one cause would end the sweep, and no peer gives up.
        return Progress(error="it diverged" + "!" * round(100 * problem.spent))
    matrix = [[scores.accuracy + scores.forgetting], [scores.accuracy] * 2]
    return Progress(measurements=Measurements(validation=matrix), finished=True)
