"""Test hosts: machines made of namespaces, on a network of their own with no way out.

Each has its own processes, so `ray stop` there reaches nothing else, and its own /tmp and /run. Its
home is /run/home, where a virtual environment has the project's dependencies but not the project.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import matplotlib
import psutil
import pytest

from tests.commands import COMMAND, wait_until
from tests.forks import forked_command

PROJECT = Path(__file__).resolve().parents[3]
HOME = Path("/run/home")
SHARED = Path("/run/shared")
VENV = HOME / "instaparam/venv"
ADDRESSES = {
    name: f"10.77.0.{number}" for number, name in enumerate(["laptop", "head", "worker", "late", "s3"], 1)
}
TOY_LOG = "/run/toy-log"  # with a suffix, it would count as a file of the method's, and each line as an edit
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SETTINGS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MPLCONFIGDIR": matplotlib.get_cachedir(),  # or each host would list the fonts anew
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(200 * 2**20),
    # Ray's head misses a node after five unanswered checks, which by default takes over a minute.
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_timeout_ms": "3000",
    "RAY_enable_metrics_collection": "0",
    "RAY_memory_monitor_refresh_ms": "0",  # it would kill workers for what other programs use
    "RAY_worker_niceness": "0",  # or the other test process would starve these workers
    "TOY_GATE": str(SHARED / "gate"),
    "TOY_LOG": TOY_LOG,
}


def require(*programs):
    """The programs' paths. CI must never pass by skipping."""
    found = [shutil.which(program, path=f"{os.environ['PATH']}:{SYSTEM_PATH}") for program in programs]
    missing = [program for program, path in zip(programs, found, strict=True) if path is None]
    if missing or os.geteuid() != 0:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"needs {', '.join(missing) or 'root'}: see .ci/install-system")
    return found


class _Namespaces:
    """They end when the input of their first process closes, which is with pytest at the latest."""

    def __init__(self):
        kinds = ["--net", "--pid", "--mount", "--uts"]
        # A shell as process 1 collects the orphans that daemons leave.
        first = ["bash", "-c", "echo; read || true"]
        self._keeper = subprocess.Popen(
            ["unshare", *kinds, "--fork", "--mount-proc", "--kill-child", *first],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._keeper.stdout.readline(), "unshare failed"
        self.pid = psutil.Process(self._keeper.pid).children()[0].pid
        self.enter = ["nsenter", f"--target={self.pid}", *kinds]

    def shell(self, script):
        path = {"PATH": f"{os.environ['PATH']}:{SYSTEM_PATH}"}
        subprocess.run([*self.enter, "bash", "-ec", script], check=True, env=path)

    def power_off(self):
        """Every process there dies at once, with no goodbye to anyone."""
        if self._keeper.poll() is None:
            self._keeper.communicate()


class Host(_Namespaces):
    def __init__(self, name, disk, shared):
        super().__init__()
        self.name, self.address, self.disk = name, ADDRESSES[name], disk
        self._shared = shared
        self._started = []
        for folder in ("home", "shared", "sshd", "tmp", "etc"):
            (disk / folder).mkdir(parents=True, mode=0o755)
        self.site_packages = _make_venv(self.path(VENV))
        self._boot()

    def _boot(self):
        users = Path("/etc/passwd").read_text().splitlines()
        settings = {
            "passwd": [f"root:*:0:0::{HOME}:/bin/bash", *(u for u in users if not u.startswith("root:"))],
            "hosts": ["127.0.0.1 localhost", *(f"{address} {name}" for name, address in ADDRESSES.items())],
            "nsswitch.conf": [f"{kind}: files" for kind in ("passwd", "group", "shadow", "hosts")],
        }
        for name, lines in settings.items():
            (self.disk / "etc" / name).write_text("\n".join(lines) + "\n")
        mounts = [(self.disk / "etc" / name, f"/etc/{name}") for name in settings]
        if self._shared:
            mounts.append((self._shared, self.path(SHARED)))
        for needed in {PROJECT, Path(sys.prefix), Path(sys.base_prefix)}:
            if needed.is_relative_to("/tmp"):  # which is about to be hidden
                (self.disk / needed.relative_to("/")).mkdir(parents=True, exist_ok=True)
                mounts.append((needed, self.disk / needed.relative_to("/")))
        mounts += [(self.disk, "/run"), ("/run/tmp", "/tmp")]
        binds = [shlex.join(["mount", "--no-mtab", "--rbind", *map(str, mount)]) for mount in mounts]
        memory = "mount --no-mtab --types tmpfs shm /dev/shm"
        self.shell("\n".join([f"hostname {self.name}", "ip link set lo up", *binds, memory]))

    def path(self, there):
        """Where a file below the host's /run lies for the test."""
        return self.disk / Path(there).relative_to("/run")

    def write(self, there, text, mode=0o644):
        file = self.path(there)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)

    def start(self, *command, log, cwd=HOME, env=None):
        """Starts a command, with none of the test's own variables. Its output goes to the file `log`."""
        variables = {"HOME": str(HOME), "PATH": f"{VENV}/bin:{SYSTEM_PATH}", "LANG": "C.UTF-8"} | SETTINGS
        if command[: len(COMMAND)] == tuple(COMMAND) and not env:  # only a new Python would read all of `env`
            log.write_text("")
            arguments = command[len(COMMAND) :]
            self._started.append(forked_command(arguments, log=log, env=variables, cwd=cwd, beside=self.pid))
            return self._started[-1]
        words = [f"{name}={value}" for name, value in (variables | (env or {})).items()]
        with log.open("w") as file:
            process = subprocess.Popen(
                [*self.enter, "env", "--ignore-environment", f"--chdir={cwd}", *words, *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        self._started.append(process)
        return process

    def run(self, *command, expect=0, **options):
        """What the command printed."""
        log = self.disk / f"command-{len(self._started)}.log"
        code = self.start(*command, log=log, **options).wait(600)
        assert expect in (None, code), f"exit {code}\n{log.read_text()}"
        return log.read_text()

    def processes(self, word):
        """The host's own processes that have `word` in their command lines."""
        own = Path(f"/proc/{self.pid}/ns/pid").readlink()
        found = []
        for process in psutil.process_iter(["cmdline"]):
            try:
                here = Path(f"/proc/{process.pid}/ns/pid").readlink() == own
            except OSError:
                continue
            if here and word in " ".join(process.info["cmdline"] or ()):
                found.append(process)
        return found

    def wait_for_port(self, port):
        wait_until(lambda: f":{port} " in self.run("ss", "--listening", "--tcp", "--numeric"))

    def power_off(self):
        super().power_off()
        for process in self._started:
            process.wait()


class Network:
    """A switch, its hosts, and a folder that they can share."""

    def __init__(self, folder):
        require("unshare", "nsenter", "ip", "ss")
        self.shared = folder / "shared"
        self.shared.mkdir()
        self._folder = folder
        self._hosts = []
        self._switch = _Namespaces()
        self._switch.shell("ip link add switch type bridge; ip link set switch up")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for machine in (*self._hosts, self._switch):
            machine.power_off()

    def add(self, name, *, shared=True):
        number = len(self._hosts)
        host = Host(name, self._folder / f"{name}-{number}", self.shared if shared else None)
        self._hosts.append(host)
        # Only the network namespace is entered, since the host is named by its pid outside.
        cable = f"link add port{number} up master switch type veth peer name eth0 netns {host.pid}"
        inside = ["nsenter", f"--target={self._switch.pid}", "--net"]
        subprocess.run([*inside, *require("ip"), *cable.split()], check=True)
        # A name keeps its hardware address, or neighbours would go on sending to a host that it replaced.
        hardware = f"02:00:00:00:00:{int(host.address.rpartition('.')[2]):02x}"
        host.shell(f"ip link set eth0 address {hardware} up; ip address add {host.address}/24 dev eth0")
        return host


def _make_venv(folder):
    """Links to the packages of this environment, less the project. Returns its site-packages."""
    venv.create(folder, symlinks=True)
    site_packages = next(folder.glob("lib/python*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "instaparam" not in entry.name and entry.name not in ("sweep", "search_spaces", "__pycache__"):
            (site_packages / entry.name).symlink_to(entry)
    # Ray's many short-lived processes would spend a fifth of their imports on collecting garbage.
    (site_packages / "collect_rarely.pth").write_text("import gc; gc.set_threshold(50_000)\n")
    for name, module in {"ray": "ray.scripts.scripts", "pip": "pip._internal.cli.main"}.items():
        script = folder / "bin" / name
        script.write_text(f"#!{VENV}/bin/python\nfrom {module} import main\nraise SystemExit(main())\n")
        script.chmod(0o755)
    activate = folder / "bin/activate"
    activate.write_text(f'export VIRTUAL_ENV={VENV} PATH="{VENV}/bin:$PATH"\n')
    return site_packages
