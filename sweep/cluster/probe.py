"""The check that each node runs on itself, in the environment that its trials will have."""

import importlib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch

from instaparam_core.errors import InputError
from instaparam_core.project import Project
from instaparam_core.training.loading import load_method
from sweep.cluster.storage import storage_fault
from sweep.runner.machine import cuda_fault
from sweep.store.checkpoints import Checkpoints


def releases() -> dict[str, str]:
    """Those that must agree between nodes. Ray itself keeps out a node with another Ray or Python.

    The build, such as +cpu, is left out: a head without a GPU needs no CUDA.
    """
    return {package: version(package).partition("+")[0] for package in ("torch", "torchvision")}


@dataclass(frozen=True)
class Probe:
    methods: list[str]
    releases: dict[str, str]
    """The driver's."""
    checkpoints: Checkpoints
    needs_cuda: bool
    mapped_files: frozenset[Path] = frozenset()
    """Of the data sets that are too large to be sent."""


def cuda_fault_here() -> str | None:
    if not torch.backends.cuda.is_built():
        return "torch is built without CUDA. Install one with it, or --set resources.gpus=0."
    return cuda_fault()


def faults_of_this_node(probe: Probe, name: str, reply: str) -> list[str]:
    """Also writes the marker `reply`, for the driver to look for."""
    faults = [
        f"{name} has {package} {here}, and the driver has {probe.releases[package]}. A trial's result would "
        f"depend on where it ran. Install {package}=={probe.releases[package]} there."
        for package, here in releases().items()
        if here != probe.releases[package]
    ]
    if probe.needs_cuda and (fault := cuda_fault_here()):
        faults.append(f"On {name}, {fault}")
    faults += [
        f"{name} does not see {file}. Images that are too large for the memory are read from there, so set "
        "XDG_CACHE_HOME to a folder that all nodes share."
        for file in probe.mapped_files
        if not file.is_file()
    ]
    importlib.import_module("sweep.runner.trainable")  # what a trial imports; the driver explains a failure
    for method in probe.methods:
        try:
            load_method(method, Project(Path.cwd()))
        except InputError as error:
            faults.append(
                f"{name} cannot import the method {method}: {str(error).rstrip('.')}. The method's own "
                "Python files are sent to the nodes, but its libraries must be installed on each."
            )
    try:
        probe.checkpoints.write_marker(reply)
    except OSError as error:
        faults.append(storage_fault(name, probe.checkpoints.location, error))
    return faults
