"""Puts a job that Slurm is stopping back in the queue, unless it was cancelled."""

import os
from collections.abc import Callable

from sweep.cluster.slurm.programs import output_of
from sweep.messages import SweepError

_FIELDS = ("State", "Reason", "BatchFlag", "Requeue", "PreemptTime")
_ALREADY_REQUEUED = "Job is pending execution"  # as under PreemptMode=REQUEUE


def requeue(say: Callable[[str], None], *, advanced: bool) -> None:
    """For a driver that has stopped at a SIGTERM. `advanced`: whether any run learned a task in this job."""
    job = os.environ["SLURM_JOB_ID"]
    try:
        asked = ",".join(f"{field}:|" for field in _FIELDS)
        answer = output_of("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={asked}")
        state, reason, is_batch, allowed, preempted_at = answer.split("|")[: len(_FIELDS)]
        # The warning before the time limit comes to a job that is still running. A cancelled one is not.
        out_of_time, preempted = state == "RUNNING" or reason == "TimeLimit", preempted_at[:1].isdigit()
        if is_batch != "1" or not (out_of_time or preempted):
            return
        if allowed != "1":
            say(f"Job {job} may not be requeued. Submit it again, and it resumes.")
        elif not (advanced or preempted):
            say(
                f"Job {job} is not requeued, since no run got through a task. Submit it with a longer --time."
            )
        else:
            say(f"Job {job} {'was preempted' if preempted else 'is near its time limit'}, and is requeued.")
            output_of("scontrol", "requeue", job)
    except (SweepError, ValueError) as error:
        if _ALREADY_REQUEUED not in str(error):
            say(f"Job {job} could not be requeued ({error}). Unless `squeue` shows it, submit it again.")
