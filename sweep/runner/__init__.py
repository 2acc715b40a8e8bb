"""Runs jobs on Ray Tune, on this machine or on a cluster. It knows nothing of why they are run.

A job passes through three processes, and its reports come back the same way:

- In the driver, `tuner` makes a Tune trial of each attempt that `dispatch` hands out.
- In a Ray actor, `trainable` gives it to a `worker`, which forks and watches the fork.
- In the fork, `run_process` runs the method: a Learner by `training`, or a script by `scripts`.
"""
