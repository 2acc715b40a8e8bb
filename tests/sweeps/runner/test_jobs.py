import pytest

from sweep.spec import load_spec
from tests.sweeps.records import job_of


def pretraining(**changes):
    spec = load_spec("digits", {"protocol.pretrain_epochs": 1} | changes, searching=False)
    return job_of(spec).pretraining


def test_jobs_that_differ_only_in_the_six_searched_parameters_share_their_pretraining():
    six = {"graph_lr": 0.1, "controller_lr": 0.1, "gamma": 0.1, "mu": 0.1, "ewc_lambda": 7, "iterations": 9}
    assert pretraining() is not None
    assert pretraining(**{f"params.{name}": value for name, value in six.items()}) == pretraining()


@pytest.mark.parametrize(
    "change",
    [
        {"params.pretrain_lr": 0.5},
        {"params.modules": 7},
        {"protocol.pretrain_epochs": 2},
        {"data.samples_per_task": 20},
        {"seed": 1},
    ],
    ids=str,
)
def test_jobs_whose_pretraining_would_differ_do_not_share_it(change):
    assert pretraining(**change) != pretraining()
