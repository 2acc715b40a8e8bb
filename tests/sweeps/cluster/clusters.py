"""Ray on test hosts, and sweeps of the toy method there."""

import secrets
import signal
from pathlib import Path

import psutil

from sweep.results import Results
from tests.commands import COMMAND, wait_until
from tests.sweeps.cluster.hosts import ADDRESSES, HOME, SHARED, TOY_LOG
from tests.sweeps.toy import logged, toy_spec

TOKEN = secrets.token_hex(32)
ADDRESS = f"{ADDRESSES['head']}:6379"
SPEC = HOME / "project/toy.yaml"


def give_token(host):
    host.write(HOME / ".ray/auth_token", TOKEN, 0o600)


def start_head(host, *options, cpus=1, env=None):
    give_token(host)
    # Without this file, the head asks cloud metadata addresses where it is running.
    host.write(HOME / "ray_bootstrap_config.yaml", "{}")
    own = ["--head", "--include-dashboard=false", f"--node-ip-address={host.address}", f"--num-cpus={cpus}"]
    host.run("ray", "start", *own, *options, env=env)
    return host


def start_worker(host):
    give_token(host)
    host.run("ray", "start", f"--address={ADDRESS}", f"--node-ip-address={host.address}", "--num-cpus=1")
    return host


def write_spec(host, **changes):
    toy_spec(host.path(SPEC.parent), **changes)


def run_instaparam(host, *arguments, **options):
    """With the tests' own Python, which has the project. The nodes' Python does not."""
    return host.run(*COMMAND, *arguments, **options)


def tasks_begun(host, trial):
    """The tasks of a trial that were begun on that host, counted from 0."""
    return [line["task"] for line in logged(host.path(TOY_LOG)) if line["params"] == trial.params]


class GatedSweep:
    """A sweep whose trials, but for trial 0, stop before their third task until `finish` is called."""

    def __init__(self, network, head, name, *options, trials, parent=SHARED):
        self._head = head
        self._gate = network.shared / "gate"
        self._log = head.disk / f"{name}.log"
        self.directory = (network.shared if parent == SHARED else head.path(parent)) / name
        self._arguments = ["sweep", SPEC, "--address", ADDRESS, "--out", parent / name, "--trials", trials]
        self._arguments += options

    def __enter__(self):
        self._gate.touch()
        self.launch()
        return self

    def __exit__(self, *_):
        if self._process.poll() is None:
            self.terminate()
        self._gate.unlink(missing_ok=True)

    def launch(self):
        self._process = self._head.start(*COMMAND, *self._arguments, log=self._log)

    @property
    def output(self):
        return self._log.read_text()

    def held(self, count):
        """Waits until that many trials stand at the gate, and returns them."""

        def at_the_gate():
            assert self._process.poll() is None, self.output
            trials = Results.read(self.directory).trials if (self.directory / "sweep.json").exists() else {}
            held = [trial for n, trial in trials.items() if n and len(trial.measurements.validation) == 2]
            return held if len(held) == count and trials[0].finished else None

        return wait_until(at_the_gate, 400)

    def terminate(self):
        [driver] = psutil.Process(self._process.pid).children()
        driver.send_signal(signal.SIGTERM)
        self.wait(143)

    def finish(self, expect=0):
        self._gate.unlink()
        self.wait(expect)

    def wait(self, expect):
        assert self._process.wait(600) == expect, self.output


def files_holding(text, *folders):
    files = (file for folder in folders for file in Path(folder).rglob("*") if file.is_file())
    return [file for file in files if text.encode() in file.read_bytes()]
