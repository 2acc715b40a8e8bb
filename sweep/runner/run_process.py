"""What happens inside a run's own process: it trains, and after each report waits for leave to go on."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple, Protocol

from instaparam_core import gpu
from sweep.process.fork import worth_preloading
from sweep.runner.gpu_shares import GpuClock, GpuMemory
from sweep.runner.jobs import Job, Progress, SweepInputs
from sweep.runner.scripts import ScriptRun
from sweep.runner.training import JobRun
from sweep.spec.script import Script


class Report(NamedTuple):
    progress: Progress
    imported: list[str]
    """Modules that the worker should import, to spare its later runs the time."""


class Run(Protocol):
    """A job in progress. This is the half of a `Method` that trains."""

    def step(self) -> Progress:
        """Works until there is something to report. It never raises."""


def start_run(
    job: Job,
    inputs: SweepInputs,
    clock: Callable[[], float] | None = None,
    on_checkpoint: Callable[[Progress], None] = lambda progress: None,
) -> Run:
    if isinstance(job.run.method, Script):
        return ScriptRun(job, inputs.dataset)
    return JobRun(job, inputs.dataset, inputs.checkpoints, clock, on_checkpoint, inputs.frozen_features)


def serve(line: Connection, job: Job, inputs: SweepInputs, card_folder: Path | None) -> None:
    """It never returns, since the worker would take an exit for a crash. The worker ends the process."""
    clock, free_bytes, crowded = None, None, False

    def report(progress: Progress) -> None:
        if free_bytes is not None and progress.error is None:
            progress = replace(progress, gpu_memory=GpuMemory(gpu.memory_bytes(), free_bytes))
        if crowded and progress.setback == "out_of_gpu_memory":
            progress = replace(progress, setback="crowded_out")
        sys.stdout.flush()
        # Importing Avalanche starts CUDA, which the worker's later forks could then not use.
        imported = [name for name in worth_preloading() if not (job.on_gpu and "avalanche" in name)]
        line.send(Report(progress, imported))
        line.recv()

    with ExitStack() as settings:
        settings.enter_context(job.run.project.entered())
        if card_folder and job.run.method.reads_our_stream:  # a program of its own opens the card itself
            try:
                settings.enter_context(gpu.in_use())
                free_bytes = gpu.free_bytes()
                crowded = free_bytes < gpu.total_bytes() / 2
            except gpu.UnavailableError as error:
                report(Progress(error=str(error), setback="gpu_taken"))
            except RuntimeError as error:
                report(Progress(error=str(error).partition("\n")[0], setback="gpu_dead"))
            (clock := GpuClock(card_folder)).keep_counting()
        run = start_run(job, inputs, clock, report)
        while True:
            report(run.step())
