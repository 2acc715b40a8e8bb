"""A toy sweep in a process of its own, for tests that do things to it."""

import os
from contextlib import suppress
from unittest import mock

import psutil

import sweep
from tests.commands import instaparam, start, wait_until
from tests.sweeps.in_process import without_ray
from tests.sweeps.toy import logged, toy_spec


class Sweep:
    """A toy sweep whose trials, but for trial 0, wait before their third task until the gate is opened."""

    def __init__(self, folder, out=None, **spec):
        self.folder, self.out = folder, out or folder / "out"
        self.spec = toy_spec(
            folder, **{"search": {"trials": 3, "pruner": "none", "max_concurrent": 1}} | spec
        )
        self.env = {"TOY_LOG": str(folder / "log"), "TOY_GATE": str(folder / "gate")}
        self.processes = []
        (folder / "gate").touch()

    def start(self, command=None, **options):
        arguments = ["sweep", self.spec, "--out", self.out]
        log = self.folder / "output"
        self.processes.append(start(*arguments, log=log, command=command, env=self.env, **options))
        return self.processes[-1]

    def finish_in_process(self):
        """What a resumed sweep does with the files that it finds is up to the driver, and not to Ray."""
        with without_ray(), mock.patch.dict(os.environ, self.env):
            instaparam("sweep", self.spec, "--out", self.out)

    def wait_at_gate(self):
        """The log line of a trial that is held up, once trial 0 has finished."""
        wait_until(lambda: self.finished())
        return wait_until(lambda: [e for e in self.log() if e["task"] == 2 and e["params"]["lr"] != 0.01])[0]

    def open_gate(self):
        (self.folder / "gate").unlink()

    def log(self):
        return logged(self.folder / "log")

    def tasks_begun(self, params):
        return [line["task"] for line in self.log() if line["params"] == params]

    def finished(self):
        trials = sweep.status(self.out).trials if (self.out / "sweep.json").exists() else []
        return [trial for trial in trials if trial.state == "complete"]

    def output(self):
        return (self.folder / "output").read_text()

    def survivors(self):
        """Every program that a launch started has the launch's environment, whoever its parent is now."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get("TOY_LOG") == self.env["TOY_LOG"]:
                    found.append(process)
        return found
