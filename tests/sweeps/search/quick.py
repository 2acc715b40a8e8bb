"""Sweeps of the toy method on a stream that is just long enough to have short runs and forgetting."""

from functools import partial

from tests.sweeps.toy import toy_spec

quick_spec = partial(toy_spec, data={"source": "digits", "tasks": 2, "samples_per_task": 60})
