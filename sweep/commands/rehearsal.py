"""Tries a user's method in the driver, as a trial will have it: freshly imported, and with its own values."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import torch

from instaparam_core.errors import InputError
from instaparam_core.project import Read
from instaparam_core.scenarios.stream import TaskStream
from instaparam_core.training.contract import Fault, contract_faults
from instaparam_core.training.loading import load_method
from instaparam_core.training.trainer import Trainer
from search_spaces import Choice
from sweep.commands.set_values import imported_again
from sweep.commands.train import on_this_machine
from sweep.process.side_effects import OutOfTime, silence, time_limit, writes_undone
from sweep.runner.machine import can_use_cuda
from sweep.search.rungs import StreamLengths
from sweep.search.sampling import Sampler
from sweep.spec import Spec, trial_params

_CONFIGURATIONS = 3
_MOST_WORDS = 16


def rehearsed(spec: Spec, stream: TaskStream) -> tuple[list[Fault], list[Read]]:
    """What is wrong with it, and the files that it has read but not written."""
    # A cluster's head or a login node may lack the GPU, without which a sound method may fail.
    lacks_gpu = bool(spec.resources.gpus) and not can_use_cuda()
    run = spec.run(resources=spec.resources.changed(gpus=0.0)) if lacks_gpu else spec.run()
    project, began = spec.project, time.time()
    with on_this_machine(run), silence(), writes_undone(), project.entered() as read:
        with imported_again(spec, spec.modules):
            faults = _faults(spec, stream, "cuda" if run.resources.gpus else "cpu")
        kept = [file for file in sorted(read) if file.path.is_file() and file.path.stat().st_mtime < began]
    torch.cuda.empty_cache()  # the trials need the GPU's memory
    if lacks_gpu:
        faults = [Fault(f"On this machine's CPU: {fault.text}", fatal=False) for fault in faults]
    return faults, kept


def _faults(spec: Spec, stream: TaskStream, device: str) -> list[Fault]:
    build = partial(Trainer, method=load_method(spec.method, spec.project), seed=spec.seed, device=device)
    builds = [partial(build, params=params) for params in _configurations(spec)]
    short = StreamLengths.of(stream).short if spec.search.pruner == "race" else None
    try:
        with time_limit(spec.search.trial_timeout_seconds):
            faults = contract_faults(builds, stream, spec.data, short)
            for params in islice(_with_each_word(spec), _MOST_WORDS):
                with suppress(Exception):
                    build(stream, params=params)
    except OutOfTime:
        return [Fault("It was not checked, since that ran past search.trial_timeout_seconds.", fatal=False)]
    return faults


def _configurations(spec: Spec) -> Iterator[dict[str, Any]]:
    """Trial 0 may fail for its own values, which is no reason to refuse the others."""
    yield spec.params
    sampler = Sampler(spec)
    for number in range(1, min(_CONFIGURATIONS, sampler.total(None))):
        with suppress(InputError):
            yield trial_params(spec, sampler.propose(number, None))


def _with_each_word(spec: Spec) -> Iterator[dict[str, Any]]:
    """A searched word may choose which file is read."""
    for name, entry in spec.space.items():
        words = (
            (choice for choice in entry.choices if isinstance(choice, str))
            if isinstance(entry, Choice)
            else ()
        )
        yield from (spec.params | {name: word} for word in words if word != spec.params.get(name))
