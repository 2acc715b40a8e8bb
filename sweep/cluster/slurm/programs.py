"""Runs Slurm's own programs."""

import subprocess

from sweep.messages import SweepError

_SECONDS = 120


def output_of(program: str, *arguments: str, given: str = "") -> str:
    try:
        done = subprocess.run(
            [program, *arguments], input=given, capture_output=True, text=True, timeout=_SECONDS, check=False
        )
    except FileNotFoundError:
        raise SweepError(f"{program} is not on the PATH. Run this on a login node of the cluster.") from None
    except subprocess.TimeoutExpired:
        raise SweepError(f"{program} got no answer from Slurm in {_SECONDS} s.") from None
    if done.returncode:
        raise SweepError(done.stderr.strip() or f"{program} ended with code {done.returncode}.")
    return done.stdout.strip()
