"""A run on a GPU that is resumed inside a task takes each batch as an unbroken one does."""

import pytest

from tests.core.builders import finish, through_a_file
from tests.core.capture.test_replays import SMALL, assert_same_outcome, trainer


@pytest.mark.parametrize(("method", "params"), [("instaparam", {"width": 4}), ("replay", SMALL)])
def test_a_resumed_run_captures_its_step_again_and_ends_alike(replays, method, params):
    unbroken, states = trainer(method, params), []

    def save():
        if unbroken.can_pause:
            with unbroken.state_inside_task() as state:
                states.append(through_a_file(state))

    unbroken.step()
    unbroken.step(save)
    resumed, before = trainer(method, params), len(replays)
    resumed.resume_inside_task(states[0])
    assert_same_outcome(finish(resumed), unbroken)
    assert len(replays) > before
    assert resumed.measurements.flops == unbroken.measurements.flops
