"""Runs a method that is a script: once for each split, as a process of its own."""

import math
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from instaparam_core.config import SCRIPTS_OWN
from instaparam_core.data.dataset import Dataset
from instaparam_core.measurements import Measurements, Split
from instaparam_core.metrics import Matrix
from sweep.messages import SweepError, listed
from sweep.process.program import ProgramError, run_program
from sweep.runner.jobs import Job, Progress
from sweep.runner.script_results import read_matrix
from sweep.runner.training import stream_of
from sweep.spec import RunSpec
from sweep.spec.script import PARTS, RESULT_VARIABLE
from sweep.store.code import IGNORE_FILE, Code
from sweep.store.code_record import file_digest


class _KilledError(SweepError):
    """The script was ended from outside, so it may succeed if it starts over."""


class ScriptRun:
    """A job of a script, which has one step. An interrupted one starts over."""

    def __init__(self, job: Job, dataset: Dataset, code: Code) -> None:
        self._job, self._dataset, self._code = job, dataset, code

    def step(self) -> Progress:
        job, code = self._job, self._code
        assert job.run.script is not None
        if not Path(folder := job.run.script.folder).expanduser().is_dir():
            return Progress(storage_error=f"A node does not see {folder}, where the script is to run.")
        # It is not a copy that runs, so an edit would pass for the code that the other runs had.
        files = code.sources.items()
        if edited := [n for n, file in files if not file.is_file() or file_digest(file) != code.digests[n]]:
            advice = f"If the script itself writes that, list it in {IGNORE_FILE}, in {folder}."
            return Progress(
                storage_error=f"{listed(edited)} changed while the script was being run. {advice}"
            )
        try:
            measured = run_script(job.run, self._dataset, "validation", on_gpu=job.on_gpu)
            test = run_script(job.run, self._dataset, "test", on_gpu=job.on_gpu) if job.predict_test else None
        except SweepError as error:
            cause, _, printed = str(error).partition("\n")
            killed = isinstance(error, _KilledError)
            return Progress(error=cause, traceback=printed or None, setback="killed" if killed else None)
        return Progress(measurements=measured, finished=True, test_matrix=test.test if test else [])


def run_script(run: RunSpec, dataset: Dataset, split: Split, *, on_gpu: bool) -> Measurements:
    """Raises SweepError, whose first line is the cause. The others are the end of what it printed."""
    script = run.script
    assert script is not None
    own = {"split": script.splits[split] if script.splits else split, "seed": run.seed}
    arguments = script.arguments({**run.params, **_of_the_stream(run, dataset), **own})
    variables = {"OMP_NUM_THREADS": str(run.resources.cpus), "PYTHONUNBUFFERED": "1"}
    variables |= {} if on_gpu else {"CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryDirectory(prefix="instaparam-result-") as scratch:
        result, started = Path(scratch, "matrix.json"), time.perf_counter()
        environment = {**os.environ, **variables, RESULT_VARIABLE: str(result)}
        try:
            cpu_seconds = run_program(
                arguments, Path(script.folder).expanduser(), environment, script.idle_seconds
            )
        except ProgramError as error:
            raise (_KilledError if error.killed else SweepError)(f"{script} {error}") from None
        try:
            matrix = read_matrix(result)
            _require_tasks(run, matrix)
        except ValueError as error:
            raise SweepError(f"{script} {error}") from None
    return Measurements(
        cpu_seconds=time.perf_counter() - started if on_gpu else cpu_seconds,
        gpu="a GPU" if on_gpu else None,
        parameter_count=None,
        stored_bytes=None,
    ).model_copy(update={split: matrix[: run.protocol.tune_tasks]})


def _of_the_stream(run: RunSpec, dataset: Dataset) -> Mapping[str, Any]:
    values: dict[str, Any] = {"class_order_seed": run.data.class_order_seed or 0}
    if run.data.source == SCRIPTS_OWN:
        return values | {"fraction": (run.data.samples_per_task or PARTS) / PARTS}
    stream = stream_of(run.on_whole_stream(), dataset)
    classes = dict.fromkeys(label for task in stream.tasks for label in task.classes.tolist())
    fraction = fmean(stream.info.fraction_per_task)
    return values | {
        "fraction": round(fraction, 2 - math.floor(math.log10(fraction))),
        "class_order": ",".join(map(str, classes)),
    }


def _require_tasks(run: RunSpec, matrix: Matrix) -> None:
    assert run.script is not None
    key, wanted = "method.tasks", run.script.tasks
    if wanted is None and run.data.source != SCRIPTS_OWN:
        key, wanted = "data.tasks", run.data.tasks
    if wanted not in (None, len(matrix)):
        raise ValueError(f"wrote a matrix of {len(matrix)} rows, but {key} is {wanted}.")
