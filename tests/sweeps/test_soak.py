"""A hundred kills at random moments, across a race, its confirmation and a comparison."""

import random
import time
from collections import Counter
from contextlib import suppress
from unittest import mock

import psutil
import pytest
import yaml
from mlflow import MlflowClient
from mlflow.entities import ViewType

from sweep.commands.opening import read, sweeps_in
from sweep.tracking.store import Store
from tests.commands import COMMAND, instaparam, start, wait_until
from tests.sweeps.in_process import in_process
from tests.sweeps.toy import SPACE

pytestmark = pytest.mark.soak

# By a word of its command line.
DAEMONS = {"gcs_server": "gcs/gcs_server", "raylet": "raylet/raylet", "agent": "Agent"}


class Killer:
    """A launch loses up to two workers, and then its driver or one of Ray's daemons."""

    def __init__(self, running, seed):
        self._running, self._random = running, random.Random(seed)
        self.kills, self.endings = Counter(), Counter()
        running.open_gate()

    def run(self, kills, *arguments):
        """Launches the command until it has suffered that many kills, and then lets it finish."""
        goal = self.kills.total() + kills
        while self.kills.total() < goal:
            self._launch(arguments, goal)
        assert self._start(arguments).wait() == 0, self._running.output()

    def _start(self, arguments):
        return start(*arguments, log=self._running.folder / "output", command=COMMAND, env=self._running.env)

    def _launch(self, arguments, goal):
        lines, driver = len(self._running.log()), self._start(arguments)
        family = psutil.Process(driver.pid)
        if self._random.random() < 0.25:  # while the directory, Ray and MLflow are being set up
            time.sleep(self._random.uniform(1, 10))
            victims = ["driver"]
        else:
            wait_until(lambda: len(self._running.log()) > lines or driver.poll() is not None)
            victims = self._random.choices(["worker", "trial"], k=self._random.randint(1, 2))
            victims.append(self._random.choice(["driver", "driver", *DAEMONS]))
        for victim in victims[self.kills.total() - goal :]:
            time.sleep(self._random.uniform(0, 1.5))
            assert driver.poll() is None, f"it ended before the kills did\n{self._running.output()}"
            wait_until(lambda victim=victim: self._killed(victim, family), 60)
            self.kills[victim] += 1
        self.endings[f"{victim}: exit {driver.wait(180)}"] += 1

    def _killed(self, victim, family):
        with suppress(psutil.NoSuchProcess):
            if victim == "driver":
                found = [family]
            elif victim in DAEMONS:
                found = [
                    p for p in family.children(recursive=True) if DAEMONS[victim] in " ".join(p.cmdline()[:3])
                ]
            else:
                found = [psutil.Process(self._running.log()[-1]["pid" if victim == "trial" else "worker"])]
            if found := [process for process in found if process.status() != "zombie"]:
                self._random.choice(found).kill()
                return True
        return False


def outcome(directory):
    """All that was measured and decided."""
    return [
        (
            results.winner,
            {
                n: (t.params, t.state, sorted((r.label, r.state, str(r.scores)) for r in t.runs))
                for n, t in results.trials.items()
            },
            sorted(
                (n, r.seed, r.state, str(r.scores)) for n, t in results.trials.items() for r in t.fresh_runs
            ),
            [(c.trial, [run.test for run in c.runs]) for c in results.confirmation.contenders],
        )
        for results in sweeps_in([read(directory)])
    ]


def mirrored(folder):
    """Each run's name, state, final metrics and curves, in which a step that was logged twice would show."""
    client = MlflowClient(Store.in_folder(folder).uri)
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]

    def curves(run):
        """Step 0 has the final metrics, which change as a race adds seeds."""
        points = (m for key in run.data.metrics for m in client.get_metric_history(run.info.run_id, key))
        return sorted((m.key, m.step, m.value) for m in points if m.step)

    return sorted(
        (
            run.info.run_name,
            run.info.status,
            run.info.lifecycle_stage,
            sorted(run.data.metrics.items()),
            curves(run),
        )
        for run in client.search_runs(experiments, run_view_type=ViewType.ALL)
    )


def assert_as_unbroken(killer, out, unbroken):
    print(f"{killer.kills.total()} kills", killer.kills, killer.endings, sep="\n")
    assert outcome(out) == outcome(unbroken)
    left = mirrored(out)
    (out / "mlflow.db").rename(out.with_name("left.db"))
    instaparam("sync", out)
    assert left == mirrored(out)
    print(f"{len(left)} runs in MLflow")


def test_a_race_and_its_confirmation(make_sweep, tmp_path):
    running = make_sweep(params={"seconds_a_task": 0.4}, search={"trials": 60})
    killer, seeds = Killer(running, seed=0), ["--seeds", "15"]
    killer.run(40, "sweep", running.spec, "--out", running.out)
    killer.run(25, "confirm", running.out, *seeds)
    with in_process(), mock.patch("time.sleep"):
        instaparam("sweep", running.spec, "--out", tmp_path / "unbroken")
        instaparam("confirm", tmp_path / "unbroken", *seeds)
    assert_as_unbroken(killer, running.out, tmp_path / "unbroken")


def test_a_comparison(make_sweep, tmp_path):
    running = make_sweep()
    toy = {"method": "toy_method:Toy", "space": {"lr": SPACE["lr"]}}
    methods = {f"decay {decay}": toy | {"params": {"decay": decay}} for decay in (0.0, 0.01, 0.02)}
    methods["another start"] = toy | {"params": {"lr": 0.02}}  # it shares most runs with the first
    table = {"data": {"source": "digits"}, "methods": methods, "params": {"seconds_a_task": 0.4}}
    (spec := tmp_path / "table.yaml").write_text(
        yaml.safe_dump(table | {"search": {"trials": 14}, "seeds": 8})
    )
    killer = Killer(running, seed=1)
    killer.run(35, "compare", spec, "--out", running.out)
    with in_process(), mock.patch("time.sleep"):
        instaparam("compare", spec, "--out", tmp_path / "unbroken")
    assert_as_unbroken(killer, running.out, tmp_path / "unbroken")
