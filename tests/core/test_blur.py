"""With no task label, every class that has arrived competes."""

import pytest
import torch
from pydantic import BaseModel

from instaparam_core import Learner
from instaparam_core.methods import BUILT_IN
from instaparam_core.training.evaluation import logits_of
from instaparam_core.training.trainer import Trainer
from tests.core.builders import digit_stream, quick, through_a_file, trainer

NO_TASK = {"setting": "class_incremental"}


class Highest(Learner):
    """Prefers the highest label, also one that it has never seen. So it answers the highest that competes."""

    class Params(BaseModel):
        pass

    def observe(self, x, y):
        pass

    def predict(self, x, task):
        return torch.arange(float(self.stream_info.num_classes)).expand(len(x), -1)

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


@pytest.mark.parametrize(
    ("protocol", "limit"), [({}, None), ({"pretrain_epochs": 1}, None), ({"batch_size": 7}, 3)]
)
def test_the_classes_that_have_been_served_compete_at_each_evaluation_also_after_a_resume(protocol, limit):
    protocol = NO_TASK | {"evaluate_every": 1} | protocol
    stream = digit_stream(limit=limit, protocol=protocol, samples_per_task=40, blur=0.1)
    expected, highest = [], 0
    for task in range(stream.info.num_tasks):
        served = [int(y.max()) for _, y in stream.batches(task)]
        for label in [max(served)] if task + 1 < stream.protocol.first_scored_task else served:
            highest = max(highest, label, 2 * task + 1)
            expected.append(highest)
    state = None
    for _ in range(stream.info.num_tasks):
        run = Trainer(stream, Highest, {}, seed=0, predict_test=True)
        if state:
            run.load_state_dict(state)
        run.step()
        state = through_a_file(run.state_dict())
        made = [p for p in run.test_predictions if p.task == 0 and p.occasion != "task_known"]
        answers, expected = expected[: len(made)], expected[len(made) :]
        assert [set(prediction.labels) for prediction in made] == [{answer} for answer in answers]
    assert not expected


def test_the_loss_is_over_the_classes_that_have_arrived():
    stream = digit_stream(protocol=NO_TASK, samples_per_task=40, blur=0.1)
    served = {label for _, y in stream.batches(0) for label in y.tolist()}
    assert {0, 1} < served < set(range(10))
    masked = stream.info.mask_logits(torch.zeros(1, 10), torch.tensor([0]), task=0)
    assert set(masked[0].isfinite().nonzero().flatten().tolist()) == served
    assert stream.info.tasks_arrived(0) == max(served) // 2 + 1


def test_with_the_task_known_only_its_own_classes_compete():
    run = Trainer(digit_stream(samples_per_task=40, blur=0.5), Highest, {}, seed=0, predict_test=True)
    run.step()
    assert set(run.test_predictions[0].labels) == {1}


@pytest.mark.parametrize("method", sorted(set(BUILT_IN) - {"joint"}))
def test_a_built_in_method_gives_a_logit_to_each_class_that_has_arrived(method):
    stream = digit_stream(protocol=NO_TASK, samples_per_task=40, blur=0.8)
    run = trainer(method, stream, **quick(method))
    run.step()
    logits = logits_of(run.learner, stream.sample_inputs(4, 5), None)
    assert stream.arrived(1)[2:].any()
    assert (logits[:, stream.arrived(1)] > -1e30).all()
