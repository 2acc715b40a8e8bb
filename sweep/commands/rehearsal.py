"""Tries a user's method in the driver, as a trial will have it: freshly imported, and with its own values."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import ModuleType
from typing import Any

import torch

from instaparam_core.errors import InputError
from instaparam_core.likeness import differing
from instaparam_core.project import Read
from instaparam_core.scenarios.stream import TaskStream
from instaparam_core.training.contract import Fault, contract_faults
from instaparam_core.training.loading import load_method
from instaparam_core.training.trainer import Trainer
from search_spaces import Choice
from sweep.commands.train import on_this_machine
from sweep.messages import listed
from sweep.process.side_effects import OutOfTime, silence, time_limit, writes_undone
from sweep.search.rounds import Course
from sweep.search.sampling import Sampler
from sweep.spec import Spec, trial_params

_CONFIGURATIONS = 3
_MOST_WORDS = 16


def rehearsed(spec: Spec, stream: TaskStream) -> tuple[list[Fault], list[Read]]:
    """What is wrong with it, and the files that it has read but not written."""
    # A cluster's head may lack the GPU, without which a sound method may fail.
    lacks_gpu = bool(spec.resources.gpus) and not torch.cuda.is_available()
    run = spec.run(resources=spec.resources.changed(gpus=0.0)) if lacks_gpu else spec.run()
    short = Course.of(stream).short if spec.search.pruner == "race" else None
    project, began, faults = spec.project, time.time(), list[Fault]()
    method = load_method(spec.method, project)
    with (
        on_this_machine(run),
        silence(),
        writes_undone(),
        project.entered() as read,
        project.afresh(spec.modules) as held,
    ):
        with suppress(InputError):  # some modules register things, and cannot be imported twice
            method = load_method(spec.method, project)
        configurations = list(_configurations(spec))
        faults += _set_by_the_caller(held)
        build = partial(
            Trainer, method=method, seed=spec.seed, device="cuda" if run.resources.gpus else "cpu"
        )
        try:
            with time_limit(spec.search.trial_timeout_seconds):
                faults += contract_faults(
                    [partial(build, params=p) for p in configurations], stream, spec.data, short
                )
                for params in islice(_with_each_word(spec), _MOST_WORDS):
                    with suppress(Exception):
                        build(stream, params=params)
        except OutOfTime:
            faults.append(
                Fault("It was not checked, since that ran past search.trial_timeout_seconds.", False)
            )
        unwritten = [
            file for file in sorted(read) if file.path.is_file() and file.path.stat().st_mtime < began
        ]
    torch.cuda.empty_cache()  # the trials need the GPU's memory
    return [
        Fault(f"On this machine's CPU: {f.text}", fatal=False) if lacks_gpu else f for f in faults
    ], unwritten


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


def _set_by_the_caller(held: Mapping[str, ModuleType]) -> Iterator[Fault]:
    """Such as `config.LR = args.lr`, which no other process sees."""
    names = [
        f"{name}.{attribute}"
        for name, module in held.items()
        if name in sys.modules
        for attribute in differing(vars(sys.modules[name]), vars(module))
    ]
    if names:
        yield Fault(
            f"{listed(names)} in this process is not what importing the file gives, and trials get that. "
            "Make it a parameter, or change the file.",
            fatal=False,
        )
