"""Confirming runs as a schedule of jobs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from zipfile import is_zipfile

from sweep.provenance import versions
from sweep.results import Results
from sweep.runner.jobs import Job, Progress, advanced, afresh
from sweep.spec import Spec
from sweep.store.checkpoints import Checkpoints
from sweep.store.directory import write_arrays
from sweep.store.records import SeedRecord, TrialRecord


def seed_jobs(spec: Spec, trial: TrialRecord, seeds: int, fresh_class_orders: bool, inputs: str) -> list[Job]:
    """A job's name stands for all its settings, so a run is found again, and never taken for another."""
    jobs = []
    for offset in range(1, seeds + 1):
        data = spec.data
        if fresh_class_orders:
            data = data.model_copy(
                update={"class_order_seed": ((data.class_order_seed or 0) + offset) % 2**32}
            )
        changes = {"params": trial.params, "seed": (spec.seed + offset) % 2**32, "data": data}
        job = Job(name="", spec=spec.model_copy(update=changes), inputs=inputs, guess_test=True)
        jobs.append(replace(job, name=f"trial-{trial.number}-seed-{job.spec.seed}-{job.experiment}"))
    return jobs


class SeedSchedule:
    """`on_change` hears of each change, with the run that changed."""

    def __init__(
        self,
        results: Results,
        jobs: Sequence[tuple[int, Job]],
        checkpoints: Checkpoints,
        on_change: Callable[[Results, SeedRecord], None],
    ) -> None:
        self.results = results
        self._checkpoints = checkpoints
        self._on_change = on_change
        self._versions = versions(None)
        self._code = results.directory.method_code()
        self._waiting = [(trial, job) for trial, job in jobs if not self._is_done(job.name)]

    @property
    def exhausted(self) -> bool:
        return not self._waiting

    def next_job(self) -> Job | None:
        if not self._waiting:
            return None
        trial, job = self._waiting.pop(0)
        run = self.results.seed_runs.get(job.name) or SeedRecord(
            trial=trial,
            seed=job.spec.seed,
            class_order_seed=job.spec.data.class_order_seed,
            params=job.spec.params,
            resources=job.spec.resources,
            first_scored_task=job.spec.protocol.first_scored_task,
            created_at=time.time(),
        )
        if run.state == "failed":  # perhaps for want of memory, which must not rule its trial out for good
            run = afresh(run)
        self._store(
            job,
            run.changed(
                state="running", resources=job.spec.resources, versions=self._versions, method_code=self._code
            ),
        )
        return job

    def record(self, job: Job, progress: Progress) -> bool:
        run = advanced(self.results.seed_runs[job.name], progress)
        if run.state == "complete":
            write_arrays(self.results.directory.guesses_file(job.name), progress.guesses)
        self._store(job, run)
        if run.finished:
            self._checkpoints.delete([job.name])
        return not run.finished

    def _is_done(self, name: str) -> bool:
        run = self.results.seed_runs.get(name)
        return (
            run is not None
            and run.state == "complete"
            and is_zipfile(self.results.directory.guesses_file(name))
        )

    def _store(self, job: Job, run: SeedRecord) -> None:
        self.results.directory.write_seed_run(job.name, run)
        self.results = replace(self.results, seed_runs={**self.results.seed_runs, job.name: run})
        self._on_change(self.results, run)
