"""Ray and MLflow take their switches from environment variables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def environment(settings: Mapping[str, str]) -> Iterator[None]:
    """Sets variables for a while, and then puts the caller's back."""
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def name_amd_gpus_for_ray() -> None:
    """Slurm names a job's AMD GPUs in ROCR_VISIBLE_DEVICES alone, with which Ray refuses to be imported.

    That variable hides the other GPUs, so HIP numbers the job's from 0. Call this before the import.
    """
    if (given := os.environ.get("ROCR_VISIBLE_DEVICES")) is not None:
        every = ",".join(str(n) for n, name in enumerate(given.split(",")) if name not in ("", "NoDevFiles"))
        chosen = os.environ.get("CUDA_VISIBLE_DEVICES", given)  # by which a user may choose among them
        os.environ.setdefault("HIP_VISIBLE_DEVICES", every if chosen == given else chosen)
