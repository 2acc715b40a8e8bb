"""What is settled and checked once the data has been read, before anything is started."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from io import StringIO
from typing import Any

import torch

from instaparam_core.config import IN_MEMORY, DataConfig, Protocol
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources import load_dataset
from instaparam_core.errors import InputError
from instaparam_core.project import Read
from instaparam_core.scenarios.settling import settled
from instaparam_core.scenarios.stream import TaskStream
from instaparam_core.training.contract import Fault, contract_faults
from instaparam_core.training.loading import load_method
from instaparam_core.training.trainer import Trainer, require_served
from sweep.commands.train import on_this_machine
from sweep.messages import SweepError
from sweep.runner.training import stream_of
from sweep.search.rounds import Course
from sweep.search.sampling import Sampler
from sweep.spec import Spec, trial_params
from sweep.spec.loading import check_sweep_settings
from sweep.store.code import Code, code_of

_CONFIGURATIONS = 3


@dataclass(frozen=True)
class Checked:
    method: str
    code: Code
    faults: list[Fault]

    def enforce(
        self, warn: Callable[[str], None], refuse: Callable[[Fault], bool] = lambda fault: fault.fatal
    ) -> None:
        if any(map(refuse, self.faults)):
            listed = "".join(f"\n{fault.text}" for fault in self.faults)
            raise SweepError(f"{self.method} does not pass the check that comes before a sweep.{listed}")
        for fault in self.faults:
            warn(f"{self.method}: {fault.text}")


def settled_for_a_sweep(spec: Spec, dataset: Dataset) -> Spec:
    data, protocol = settled(dataset, spec.data, spec.protocol)
    check_sweep_settings(spec := spec.changed(data=data, protocol=protocol))
    return spec


def check_alone(spec: Spec, warn: Callable[[str], None]) -> None:
    dataset = load_dataset(spec.data, spec.method_folder).without_test()
    data, protocol = settled(dataset, spec.data, spec.protocol)
    spec = spec.changed(data=data.changed(validation=data.validation or 0.1), protocol=protocol)
    checked_method(spec, stream_of(spec.run(), dataset), warn, always=True).enforce(warn, lambda _: True)


def code_to_submit(spec: Spec, warn: Callable[[str], None]) -> Code:
    """The data is on the cluster, so the method shows on digits which files it reads. The head checks it."""
    if spec.data.source == IN_MEMORY:
        raise InputError(
            "data: the head cannot read what is passed from Python. Save it there, as an npz file."
        )
    if spec.project.folder is None:
        return code_of(spec)
    here = spec.changed(
        data=DataConfig(source="digits"), protocol=Protocol(task_known=spec.protocol.task_known)
    )
    _, read = _tried(here, stream_of(here.run(), load_dataset(here.data)), warn)
    return code_of(spec, read, warn)


def checked_method(
    spec: Spec, stream: TaskStream, warn: Callable[[str], None], *, always: bool = False
) -> Checked:
    """Refuses a stream that the method cannot serve, tries a user's code, and notes which files it reads."""
    project = spec.project
    method = load_method(spec.method, project)
    with project.entered():
        require_served(method, method.Params.model_validate(spec.params), stream.info)
    if project.folder is None and not always:
        return Checked(spec.method, code_of(spec), [])

    faults, read = _tried(spec, stream, warn)
    return Checked(spec.method.rpartition(":")[2], code_of(spec, read, warn), faults)


def _tried(spec: Spec, stream: TaskStream, warn: Callable[[str], None]) -> tuple[list[Fault], list[Read]]:
    project, method = spec.project, load_method(spec.method, spec.project)
    # A cluster's head may lack the GPU, without which a sound method may fail.
    lacks_gpu = bool(spec.resources.gpus) and not torch.cuda.is_available()
    run = spec.run(resources=spec.resources.changed(gpus=0.0)) if lacks_gpu else spec.run()
    device, short = "cuda" if run.resources.gpus else "cpu", Course.of(stream).short
    builds = (
        partial(Trainer, method=method, params=p, seed=spec.seed, device=device)
        for p in _configurations(spec)
    )
    began, faults = time.time(), []
    with (
        on_this_machine(run),
        project.entered() as read,
        _time_limit(spec.search.trial_timeout_seconds, warn),
        _silence(),
    ):
        faults = contract_faults(builds, stream, spec.data, short if spec.search.pruner == "race" else None)
    torch.cuda.empty_cache()  # the trials need the GPU's memory
    faults = [Fault(f"On this machine's CPU: {f.text}", fatal=False) if lacks_gpu else f for f in faults]
    return faults, list(_unwritten(read, began))


def _configurations(spec: Spec) -> Iterator[dict[str, Any]]:
    """Trial 0 may fail for its own values, which is no reason to refuse the others."""
    yield trial_params(spec, None)
    sampler = Sampler(spec)
    for number in range(1, min(_CONFIGURATIONS, sampler.total(None))):
        with suppress(InputError):
            yield trial_params(spec, sampler.propose(number, None))


def _unwritten(read: Iterable[Read], began: float) -> Iterator[Read]:
    """What the method has written itself is not a part of it."""
    for found in sorted(read):
        with suppress(OSError):
            if found.path.stat().st_mtime < began:
                yield found


@contextmanager
def _silence() -> Iterator[None]:
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        yield


class _OutOfTime(BaseException):
    pass


@contextmanager
def _time_limit(seconds: float | None, warn: Callable[[str], None]) -> Iterator[None]:
    """A method that hangs here is left to its trials, which fail one by one."""
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return

    def expire(*_: object) -> None:
        raise _OutOfTime

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except _OutOfTime:
        warn("the method was not checked, since that took longer than search.trial_timeout_seconds.")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
