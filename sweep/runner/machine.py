"""The part of this machine that we may use. Ray would take a whole node for a small Slurm job on it."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from typing import NamedTuple

import psutil
import torch

from instaparam_core import gpu
from instaparam_core.errors import InputError
from instaparam_core.global_state import torch_settings_restored
from sweep.messages import counted, size
from sweep.process.environment import environment
from sweep.spec import Resources, RunSpec

# Measured on Linux with a small model: the driver with Ray's daemons, and a worker.
_LEAST_BYTES_OF_A_DRIVER, _LEAST_BYTES_OF_A_TRIAL = 2**30, 500 * 2**20
_VISIBLE_GPUS = {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}
_OLDER_CUDA = "https://download.pytorch.org/whl/cu126"


class Share(NamedTuple):
    cpus: int
    gpus: int
    memory: int | None
    """In bytes, where Slurm has set it."""

    def within_memory(self, resources: Resources) -> "Share":
        """With no more cores than there is memory for trials on. Slurm would end the job for that."""
        if self.memory is None:
            return self
        trials = max(1, (self.memory - _LEAST_BYTES_OF_A_DRIVER) // _LEAST_BYTES_OF_A_TRIAL)
        return self._replace(cpus=min(self.cpus, trials * resources.cpus))


def in_a_slurm_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def our_share(resources: Resources) -> Share:
    """A site need not confine its jobs, so Slurm's variables count besides the affinity."""
    from sweep.runner import ray_internals  # here, so that `train` runs without importing Ray

    limits = [ray_internals.cpu_count(), _slurm_number("CPUS_ON_NODE")]
    if hasattr(os, "sched_getaffinity"):  # macOS has none
        limits.append(len(os.sched_getaffinity(0)))
    cpus = min(limit for limit in limits if limit)
    megabytes = _slurm_number("MEM_PER_NODE") or _slurm_number("MEM_PER_CPU") * _slurm_number("CPUS_ON_NODE")
    gpus = torch.cuda.device_count() if worker_here(resources).gpus and not _job_lacks_gpus() else 0
    return Share(cpus, gpus, min(megabytes * 2**20, psutil.virtual_memory().total) or None)


def worker_here(resources: Resources) -> Resources:
    return resources.of_a_worker(gpu_present=resources.gpus is None and can_use_cuda())


def gpus_here(resources: Resources, most: int | None = None) -> str | None:
    """For a message: those that runs will take."""
    if not worker_here(resources).gpus:
        return None
    count = min(torch.cuda.device_count(), most or sys.maxsize)
    names = dict.fromkeys(map(torch.cuda.get_device_name, range(count)))
    return f"{counted(count, 'GPU')} ({', '.join(names)})"


def idle_gpu_warning(resources: Resources) -> str | None:
    fault = resources.gpus is None and not _job_lacks_gpus() and cuda_fault()
    return f"the GPU stays idle: {fault}" if fault else None


def check_this_machine(resources: Resources) -> int:
    """How many workers fit on this machine at a time. Tune would wait for ever for one that does not."""
    share = our_share(resources).within_memory(resources)
    if resources.cpus > share.cpus:
        whose = "this job" if in_a_slurm_job() else "this machine"
        raise InputError(f"resources.cpus: a trial asks for {resources.cpus}, and {whose} has {share.cpus}.")
    if resources.gpus:
        require_cuda()
    return worker_here(resources).trials_that_fit({"CPU": share.cpus, "GPU": share.gpus})


def memory_warning(resources: Resources) -> str | None:
    share = our_share(resources)
    if share.memory is None or (usable := share.within_memory(resources).cpus) == share.cpus:
        return None
    return f"{size(share.memory)} of memory is enough for trials on {usable} of the job's {share.cpus} cores."


@contextmanager
def on_this_machine(run: RunSpec) -> Iterator[torch.device]:
    """Gives the run's device. torch runs on its number of threads, on which a result's last bits depend."""
    if run.resources.gpus:
        require_cuda()
    with torch_settings_restored(), ExitStack() as settings:
        torch.set_num_threads(run.resources.cpus)
        if not worker_here(run.resources).gpus:
            settings.enter_context(_gpus_hidden())
            yield torch.device("cpu")
            return
        settings.enter_context(gpu.in_use())
        yield gpu.DEVICE


def variables_without_gpus() -> dict[str, str]:
    """For the process of a CPU run. Otherwise torch's optimisers open a context on GPU 0, even for a CPU."""
    # On AMD's cards the second variable, if it is set, overrules the first.
    return dict.fromkeys({"CUDA_VISIBLE_DEVICES"} | {"HIP_VISIBLE_DEVICES"} & os.environ.keys(), "")


@contextmanager
def _gpus_hidden() -> Iterator[None]:
    """For a process that may want its GPUs afterwards, as a notebook does.

    The driver reads the variables only once, so it is started first, which opens no context. The variables
    then serve child processes, and here it is torch that says that there is no GPU.
    """
    with environment({"PYTORCH_NVML_BASED_CUDA_CHECK": "0"}), warnings.catch_warnings(action="ignore"):
        available = torch.cuda.is_available()
    with environment(variables_without_gpus()), ExitStack() as afterwards:
        if available:
            afterwards.callback(setattr, torch.cuda, "is_available", torch.cuda.is_available)
            torch.cuda.is_available = lambda: False
        yield


def can_use_cuda() -> bool:
    return bool(torch.cuda.device_count()) and not _job_lacks_gpus() and not cuda_fault()


def require_cuda() -> None:
    if _job_lacks_gpus():
        raise InputError(
            "resources.gpus: this job has no GPU. Ask Slurm for one, as with --gres=gpu:1. "
            "Where Slurm does not hand them out, name yours in CUDA_VISIBLE_DEVICES."
        )
    if not torch.cuda.device_count():
        raise InputError("resources.gpus: torch sees no CUDA device here. Add --set resources.gpus=0.")
    if fault := cuda_fault():
        raise InputError(f"resources.gpus: {fault}")


def cuda_fault() -> str | None:
    """Why the GPUs that torch counts would fail at the first kernel. PyPI's build leaves out older ones."""
    if torch.version.cuda is None or not (devices := range(torch.cuda.device_count())):
        return None
    with warnings.catch_warnings(action="ignore"):  # torch's own are a page long
        if not torch.cuda.is_available():  # unlike the count, this starts the driver
            problem = "it cannot start this machine's NVIDIA driver, which may be too old for that"
        else:
            built = [int(name.partition("_")[2].rstrip("af")) for name in torch.cuda.get_arch_list()]
            oldest = divmod(min(built, default=0), 10)
            too_old = [device for device in devices if torch.cuda.get_device_capability(device) < oldest]
            if not too_old:
                return None
            problem = f"it has no kernels for the {torch.cuda.get_device_name(too_old[0])}"
    pins = " ".join(f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "torchvision"))
    return (
        f"this torch is built for CUDA {torch.version.cuda}, and {problem}. The build for CUDA 12.6 serves "
        f"older GPUs and drivers: pip install --force-reinstall {pins} --index-url {_OLDER_CUDA}"
    )


def _job_lacks_gpus() -> bool:
    """Slurm names a job's GPUs in a variable. Without one, torch would see those of the node's other jobs."""
    return in_a_slurm_job() and not _VISIBLE_GPUS & os.environ.keys()


def _slurm_number(name: str) -> int:
    return int(os.environ.get(f"SLURM_{name}") or 0)
