"""A real Slurm on test hosts: `laptop` is the login node, and `head` and `worker` have two cores each."""

import secrets
import time

from tests.commands import COMMAND, wait_until
from tests.sweeps.cluster.hosts import SHARED, TOY_LOG, require
from tests.sweeps.toy import logged

NODES = ("head", "worker")
LONG_TMPDIR = "/tmp/slurm/jobs/of/a/user/with/a/long/name/and/the/id/of/the/job"
_TORCHS = {"torchinductor_root"}
_CONFIG = """
ClusterName=test
SlurmctldHost=laptop
SlurmUser=root
AuthInfo=socket=/run/munge.socket,cred_expire=10
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
SlurmctldLogFile=/run/slurmctld.log
SlurmdLogFile=/run/slurmd.log
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=2000
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=head,worker CPUs=2 RealMemory=4000
PartitionName=usual Nodes=ALL Default=YES
PartitionName=cancelling Nodes=ALL PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


class Slurm:
    """Like many sites, it does not confine a job to the cores that it was given."""

    def __init__(self, network):
        require("munged", "slurmctld", "slurmd", "sbatch")
        self.shared, key = network.shared, secrets.token_hex(32)
        (self.shared / "slurm.conf").write_text(_CONFIG)
        self.env = {
            "SLURM_CONF": str(SHARED / "slurm.conf"),
            "SBATCH_TIMELIMIT": "600",  # which an option overrules
            "TMPDIR": LONG_TMPDIR,
            "TOY_LOG": TOY_LOG,
        }
        self.login, self.nodes = network.add("laptop"), [network.add(name) for name in NODES]
        for host in (self.login, *self.nodes):
            host.write("/run/munge.key", key, 0o600)
            host.run("mkdir", "-p", "/run/state", "/run/spool", LONG_TMPDIR)
            files = ["--key-file=/run/munge.key", "--socket=/run/munge.socket"]
            host.run(
                "munged", "--force", *files, *(f"--{f}-file=/run/munge.{f}" for f in ("log", "pid", "seed"))
            )
            host.run("slurmctld" if host is self.login else "slurmd", env=self.env)
        wait_until(lambda: self.run("sinfo", "-h", "-p", "usual", "-o", "%D %T", expect=None) == "2 idle\n")

    def run(self, *command, **options):
        return self.login.run(*command, cwd=SHARED, env=self.env, **options)

    def instaparam(self, *arguments, **options):
        return self.run(*COMMAND, *arguments, **options)

    def submit(self, spec, out, *options):
        return (
            self.instaparam("submit", spec, "--slurm", "--out", out, *options)
            .split("Submitted job ")[1]
            .split(".")[0]
        )

    def field(self, job, name):
        return self.run("squeue", "-h", "--states=all", f"--jobs={job}", f"--Format={name}:200").strip()

    def log(self, job):
        file = self.shared / f"slurm-{job}.out"
        return file.read_text() if file.exists() else ""

    def end_of(self, job):
        """Its last state, once it has left the queue."""
        wait_until(lambda: str(job) not in self.run("squeue", "-h", "-o", "%i").split() or _pause(), 600)
        return self.field(job, "State")

    def tasks_begun(self):
        """By node."""
        return {node.name: logged(node.path(TOY_LOG)) for node in self.nodes}

    def wait_at_gate(self, job, trials):
        """Until that many trials wait before their third task."""

        def waiting():
            assert "Error" not in self.log(job), self.log(job)
            lines = [line for own in self.tasks_begun().values() for line in own]
            return sum(line["task"] == 2 and line["params"]["lr"] != 0.01 for line in lines) >= trials

        wait_until(waiting, 600)

    def left_behind(self):
        """Ray's processes and folders on the nodes."""
        processes = [p for node in self.nodes for word in ("ray", "sweep") for p in node.processes(word)]
        folders = [node.path("/run" + LONG_TMPDIR) for node in self.nodes]
        links = [link for node in self.nodes for link in node.path("/run/tmp").glob("*/ray")]
        return (
            processes + links + [f for folder in folders for f in folder.iterdir() if f.name not in _TORCHS]
        )


def _pause():
    time.sleep(1)
