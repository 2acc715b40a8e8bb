"""Runs on Ray's logical GPUs, through real Tune: where they go, and what a card's faults do to them."""

import shutil
import threading
import time
from types import SimpleNamespace
from unittest import mock

import pytest

from sweep.runner import dispatch, session, tuner
from sweep.runner.machine import Share
from sweep.spec import Resources
from tests.commands import wait_until
from tests.sweeps.runner.faulty_gpus import SeedJobs, StandInTrainable, begun

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def two_cards(tmp_path_factory):
    """A Ray that counts four cores and two GPUs."""
    notes = tmp_path_factory.mktemp("notes")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NOTES", str(notes))
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        patch.setattr(dispatch, "_SILENCE_SECONDS", 600)
        patch.setattr(tuner, "JobTrainable", StandInTrainable)
        patch.setattr(session, "our_share", lambda _: Share(4, 2, None))
        patch.setattr(session, "worker_here", lambda _: Resources(gpus=1))
        with session.quiet_ray(), session.local_session(Resources()) as started:
            yield SimpleNamespace(session=started, notes=notes)


@pytest.fixture
def notes(two_cards):
    shutil.rmtree(two_cards.notes)
    two_cards.notes.mkdir()
    return two_cards.notes


@pytest.fixture
def run(two_cards, tmp_path):
    def run(seeds, **settings):
        jobs = SeedJobs(tmp_path, seeds, **settings)
        jobs.warn = mock.Mock()
        tuner.TuneRunner(two_cards.session, [jobs.inputs], jobs.warn).run(jobs)
        return jobs

    return run


def test_runs_share_the_cards_by_their_measured_memory_and_a_large_one_gets_more(run, notes):
    def open_the_gate_once_all_wait():
        try:
            waiting.extend(wait_until(lambda: len(at := begun(notes, task=1)) >= 4 and at))
        finally:
            (notes / "gate").unlink()

    waiting = []
    (notes / "gate").touch()
    (notes / "seed 4 is large").touch()
    threading.Thread(target=open_the_gate_once_all_wait).start()
    began = time.perf_counter()
    jobs = run(range(5))
    seconds = time.perf_counter() - began

    assert begun(notes)[0]["share"] == 1  # nothing has been measured yet
    assert sorted((line["card"], line["share"]) for line in waiting) == [("0", 0.5)] * 2 + [("1", 0.5)] * 2
    assert [line["share"] for line in begun(notes, seed=4, task=1)] == [0.5, 1]
    assert [end.error for end in jobs.ends.values()] == [None] * 5
    assert len({line["process"] for line in begun(notes, task=1)}) == 6
    assert 0 < sum(end.measurements.cpu_seconds for end in jobs.ends.values()) < 2 * seconds
    assert len({str(matrix) for matrix in jobs.matrices.values()}) == 5


def test_the_runs_of_a_dead_card_go_to_the_other(run, notes):
    (notes / "card 0 refuses").write_text("CUDA error: unknown error\nand advice")
    jobs = run(range(2), **{"resources.gpus": 1})
    assert [end.error for end in jobs.ends.values()] == [None] * 2
    assert {line["card"] for line in begun(notes)} == {"1"}
    jobs.warn.assert_called_once_with(
        "a GPU refuses a run, which waits for it or for another: CUDA error: unknown error"
    )


def test_a_run_waits_while_all_cards_are_exclusive_to_others(run, notes, monkeypatch):
    def free_the_cards():
        for _ in range(5):  # more often than a run may die
            wait_until((notes / "refused").exists)
            (notes / "refused").unlink()
        for file in list(notes.glob("card *")):
            file.unlink()

    monkeypatch.setattr(dispatch, "_LONGEST_PAUSE_SECONDS", 0)
    for card in (0, 1):
        (notes / f"card {card} refuses").write_text("CUDA-capable device(s) is/are busy or unavailable")
    threading.Thread(target=free_the_cards, daemon=True).start()
    assert run([0]).ends[0].finished
    assert len(begun(notes)) == 2
