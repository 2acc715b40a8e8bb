"""Which job starts with what share of a GPU, and when it is tried again. The reports are written by hand."""

from itertools import count

import pytest

from instaparam_core.measurements import Measurements
from sweep.runner import dispatch
from sweep.runner.gpu_shares import GpuMemory, fraction, runs_that_fit
from sweep.runner.jobs import Progress
from sweep.runner.session import Session
from tests.sweeps.runner.faulty_gpus import SeedJobs

GIB = 2**30
A_TASK = Measurements(validation=[[1.0]])


class Machine:
    def __init__(self, folder, jobs, *, cores=64, cards=1, **settings):
        self.jobs, self.warnings, self._keys = SeedJobs(folder, range(jobs), **settings), [], count()
        spec = self.jobs.inputs.spec
        worker = spec.resources.of_a_worker(gpu_present=bool(cards))
        session = Session(lambda size: size.trials_that_fit({"CPU": cores, "GPU": cards}), worker)
        self.dispatch = dispatch.Dispatch(self.jobs, session, spec, self.warnings.append)

    def filled(self):
        """Starts all that fit. Gives each running seed's share of a card."""
        while self.dispatch.start(str(next(self._keys))):
            pass
        return {each.job.run.seed: each.resources.gpus for each in self.dispatch.running.values()}

    def key(self, seed):
        return next(key for key, each in self.dispatch.running.items() if each.job.run.seed == seed)

    def report(self, seed, **progress):
        going_on = self.dispatch.report(self.key(seed), Progress(**progress))
        assert self.dispatch.error is None
        return going_on

    def measured(self, seed, gib, free_gib=20, **progress):
        memory = GpuMemory(gib * GIB, free_gib * GIB)
        return self.report(seed, gpu_memory=memory, **{"saved": True} | progress)


@pytest.mark.parametrize(("run", "free", "runs"), [(3, 20, 4), (3, 19, 3), (30, 20, 1), (0, 80, 16)])
def test_runs_with_a_gib_for_each_process_fill_four_fifths_of_a_card(run, free, runs):
    assert runs_that_fit(run * GIB, free * GIB) == runs


def test_the_fractions_of_a_card_do_not_add_up_to_more_than_one_in_rays_units():
    assert [runs for runs in range(1, 17) if runs * round(fraction(runs) * 10_000) > 10_000] == []


def test_the_first_run_has_the_card_until_it_is_measured_and_then_makes_room(tmp_path):
    machine = Machine(tmp_path, 6)
    assert machine.filled() == {0: 1}
    assert not machine.measured(0, 3)
    assert machine.filled() == dict.fromkeys(range(4), 0.25)
    assert machine.measured(0, 3)


def test_a_run_that_is_in_nobodys_way_keeps_its_card(tmp_path):
    machine = Machine(tmp_path, 1)
    machine.filled()
    assert machine.measured(0, 3)


def test_a_run_is_not_moved_before_it_has_been_saved(tmp_path):
    machine = Machine(tmp_path, 6)
    machine.filled()
    assert machine.measured(0, 3, saved=False)
    assert not machine.measured(0, 3)


def test_later_runs_follow_the_largest_so_far(tmp_path):
    machine = Machine(tmp_path, 9)
    machine.filled()
    machine.measured(0, 3, finished=True)
    machine.filled()
    for seed in (1, 2, 3, 4):
        machine.measured(seed, 7, free_gib=2, finished=True)  # its neighbours had taken the rest
    assert machine.filled() == {5: 0.5, 6: 0.5}


@pytest.mark.parametrize(
    ("jobs", "settings", "shares"),
    [
        (5, {}, [1] * 4),
        (9, {}, [0.5] * 8),
        (99, {}, [0.25] * 16),
        (99, {"cores": 8}, [0.5] * 8),
        (99, {"search.max_concurrent": 6}, [0.5] * 6),
        (99, {"resources.gpus": 0.5}, [0.5] * 8),
    ],
)
def test_runs_are_spread_over_all_cards(tmp_path, jobs, settings, shares):
    machine = Machine(tmp_path, jobs, cards=4, **settings)
    for seed in machine.filled():
        machine.measured(seed, 3, finished=seed == 0)
    assert list(machine.filled().values()) == shares


def test_a_run_that_never_fits_gets_more_then_all_then_plain_steps_and_only_then_fails(tmp_path):
    machine, tries = Machine(tmp_path, 2), []
    machine.filled()
    machine.measured(0, 3, finished=True)
    while shares := machine.filled():
        tries.append((shares[1], machine.dispatch.running[machine.key(1)].job.run.resources.capture))
        machine.report(1, setback="out_of_gpu_memory", error="out of memory")
    assert tries == [(0.25, True), (0.5, True), (1, True), (1, False)]
    assert machine.jobs.ends[1].error == "out of memory"


def test_no_run_overtakes_one_that_waits_for_more_of_the_card(tmp_path):
    machine = Machine(tmp_path, 9)
    machine.filled()
    machine.measured(0, 7, finished=True)
    machine.filled()
    machine.report(1, setback="out_of_gpu_memory", error="out of memory")
    assert (machine.filled(), len(machine.jobs.waiting)) == ({2: 0.5}, 6)
    machine.report(2, finished=True)
    assert machine.filled() == {1: 1}


@pytest.mark.parametrize(
    ("setback", "settings", "captures"),
    [
        ("gpu_error", {}, [True, False]),
        ("gpu_error", {"resources.capture": False}, [False]),
        ("out_of_gpu_memory", {"resources.gpus": 0.25}, [True, False]),
        ("died", {}, [True, True, True, False]),
        ("died", {"cards": 0}, [True] * 4),
        ("stopped", {"cards": 0}, [True] * 21),
    ],
)
def test_how_often_a_run_that_gets_no_further_is_tried(tmp_path, setback, settings, captures):
    machine, tries = Machine(tmp_path, 1, **settings), []
    while machine.filled():
        tries.append(machine.dispatch.running[machine.key(0)].job.run.resources.capture)
        machine.report(0, measurements=A_TASK)
        machine.report(0, setback=setback, error="the cause")
    assert (tries, machine.jobs.ends[0].error) == (captures, "the cause")


def test_a_checkpoint_inside_a_task_counts_as_getting_further(tmp_path):
    machine = Machine(tmp_path, 1, cards=0)
    for batches in range(1, 10):
        assert machine.filled()
        machine.report(0, batches_done=batches)
        machine.report(0, setback="died", cause_of_death="by SIGKILL")
    assert machine.jobs.ends == {}


@pytest.mark.parametrize("setback", ["gpu_taken", "crowded_out"])
def test_a_refused_attempt_holds_its_place_for_ever_longer_pauses(tmp_path, monkeypatch, setback):
    machine, pauses, now = Machine(tmp_path, 1), [], [0]
    monkeypatch.setattr(dispatch.time, "monotonic", lambda: now[0])
    for _ in range(7):
        machine.filled()
        key, began = machine.key(0), now[0]
        assert machine.report(0, setback=setback, error="busy")
        while machine.dispatch.report(key, Progress()):
            assert machine.filled() == {}
            now[0] += 1
        pauses.append(now[0] - began - 1)
    assert pauses == [10, 20, 40, 80, 160, 300, 300]
    assert (machine.jobs.ends, len(machine.warnings)) == ({}, 1)


def test_a_launch_stops_once_no_card_has_worked_for_ten_minutes(tmp_path, monkeypatch):
    now = [0]
    monkeypatch.setattr(dispatch.time, "monotonic", lambda: now[0])
    machine, dead = Machine(tmp_path, 2, cards=2), Progress(setback="gpu_dead", error="unknown error")

    def refuse(seed):
        machine.filled()
        machine.dispatch.report(key := machine.key(seed), dead)
        now[0] += 601
        if not machine.dispatch.error:
            machine.dispatch.report(key, Progress())

    refuse(0), refuse(0)
    machine.report(1, finished=True)  # on the other card, all this time
    refuse(0)
    assert machine.dispatch.error is None
    refuse(0)
    assert str(machine.dispatch.error).startswith("No GPU can be used: unknown error")
    assert list(machine.jobs.ends) == [1]
