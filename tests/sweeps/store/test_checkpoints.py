import resource
import tracemalloc

import pytest
import torch
from pyarrow import fs

from instaparam_core.data.sources import load_dataset
from sweep.runner.training import JobRun
from sweep.spec import load_spec
from sweep.store.checkpoints import Checkpoints
from tests.sweeps.records import job_of
from tests.sweeps.toy import logged, toy_spec


@pytest.mark.parametrize(
    ("damage", "tasks_begun"),
    [
        (lambda content: content, [0, 1, 2, 3, 4]),
        (lambda content: content[: len(content) // 2], [0, 1, 0, 1, 2, 3, 4]),
        (lambda content: content[:2000] + bytes([content[2000] ^ 1]) + content[2001:], [0, 1, 0, 1, 2, 3, 4]),
        (lambda content: b"", [0, 1, 0, 1, 2, 3, 4]),
    ],
    ids=["whole", "torn", "one bit", "empty"],
)
def test_a_job_goes_on_from_a_whole_checkpoint_and_starts_over_otherwise(
    tmp_path, monkeypatch, damage, tasks_begun
):
    job = job_of(load_spec(toy_spec(tmp_path, params={"decay": 0.05}), searching=False))
    dataset = load_dataset(job.run.data)

    def run(folder, steps):
        running = JobRun(job, dataset, Checkpoints(str(tmp_path / folder)))
        return [running.step() for _ in range(steps)][-1]

    unbroken = run("unbroken", 5)
    monkeypatch.setenv("TOY_LOG", str(tmp_path / "log"))
    run("broken", 2)
    file = tmp_path / "broken" / f"{job.name}.checkpoint"
    file.write_bytes(damage(file.read_bytes()))
    assert run("broken", 6).measurements.validation == unbroken.measurements.validation
    assert [line["task"] for line in logged(tmp_path / "log")] == tasks_begun


def test_another_runs_checkpoint_reads_as_absent(tmp_path):
    checkpoints = Checkpoints(str(tmp_path))
    checkpoints.save("name", "owner", {"weights": torch.ones(2)})
    assert checkpoints.load("name", "owner")["weights"].tolist() == [1, 1]
    assert checkpoints.load("name", "another") is None


def test_a_checkpoint_that_cannot_be_written_is_no_fault_of_the_job(tmp_path):
    job = job_of(load_spec(toy_spec(tmp_path), searching=False))
    progress = JobRun(
        job, load_dataset(job.run.data), Checkpoints(str(tmp_path / "toy.yaml" / "below"))
    ).step()
    assert progress.error is None
    assert "toy.yaml" in progress.storage_error


def test_a_write_that_fails_halfway_is_an_os_error_and_keeps_the_checkpoint_before(tmp_path):
    checkpoints = Checkpoints(str(tmp_path))
    checkpoints.save("name", "owner", {"weights": torch.ones(2)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            checkpoints.save("name", "owner", {"weights": torch.zeros(2**20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoints.names() == {"name"}
    assert checkpoints.load("name", "owner")["weights"].tolist() == [1, 1]


@pytest.mark.parametrize("local", [True, False])
def test_a_state_that_cannot_be_saved_keeps_the_checkpoint_before(tmp_path, local):
    checkpoints = Checkpoints(str(tmp_path))
    if not local:  # any other file system is written to as an object store is
        checkpoints._root = fs.SubTreeFileSystem(str(tmp_path.parent), fs.LocalFileSystem()), tmp_path.name
    checkpoints.save("name", "owner", {"weights": torch.ones(2)})
    with pytest.raises(TypeError, match="pickle"):
        checkpoints.save("name", "owner", {"weights": (n for n in range(2))})
    assert checkpoints.names() == {"name"}
    assert checkpoints.load("name", "owner")["weights"].tolist() == [1, 1]


def test_saving_makes_no_copy_of_the_state(tmp_path):
    weights = torch.zeros(2**22)
    tracemalloc.start()
    try:
        Checkpoints(str(tmp_path)).save("name", "owner", {"weights": weights})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < weights.nbytes / 4
