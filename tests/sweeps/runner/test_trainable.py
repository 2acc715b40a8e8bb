import gc
import weakref

import pytest

from sweep.runner.training import JobRun
from sweep.spec import load_spec
from sweep.store.checkpoints import Checkpoints
from tests.core.builders import digits
from tests.sweeps.records import job_of


@pytest.mark.parametrize("method", ["instaparam", "finetune", "ewc", "replay"])
def test_a_reused_worker_frees_a_model_as_soon_as_its_job_is_dropped(method, tmp_path):
    spec = load_spec("digits", {"method": method, "data.samples_per_task": 10}, searching=False)
    run = JobRun(job_of(spec), digits(), Checkpoints(str(tmp_path)))
    assert run.step().error is None
    learner = weakref.ref(run._trainer.learner)
    gc.disable()  # the collector seldom gets round to objects that have lived as long as a trial
    try:
        del run
        assert learner() is None
    finally:
        gc.enable()


def test_a_report_stays_as_it_was_while_training_goes_on(tmp_path):
    spec = load_spec("digits", {"method": "finetune", "data.samples_per_task": 10}, searching=False)
    run = JobRun(job_of(spec), digits(), Checkpoints(str(tmp_path)))
    reports = [run.step(), run.step()]
    assert [len(report.measurements.validation) for report in reports] == [1, 2]
