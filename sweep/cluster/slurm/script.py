"""The batch script of a sweep or a comparison, and handing it to sbatch."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from instaparam_core.errors import InputError
from sweep.cluster.slurm import ADDRESS
from sweep.cluster.slurm.programs import output_of
from sweep.messages import SweepError
from sweep.spec import Resources

# A later line overrules an earlier one, so the user's options come after these.
_DEFAULTS = (
    "--requeue",
    "--open-mode=append",  # a requeued job goes on in the same log
    "--signal=B:TERM@60",  # stopping takes seconds, and MLflow is given 20
)
_REFUSED = {
    "--array -a": "its jobs would all write to one directory. Submit each sweep with an --out of its own.",
    "--wrap": "the job's command is the sweep.",
    "--wait -W": "`submit` returns once Slurm has the job. Give sbatch the script of --dry-run instead.",
    "--test-only": "Slurm is always asked that first. --dry-run prints the script.",
}
# Signs, in an option or a variable, that a job has asked for GPUs or for several cores on a node.
_FOR_GPUS, _FOR_CORES = "gpu|gres|^-G", "cpu|core|task|exclusive|^-[cn]"


def batch_script(name: str, arguments: Sequence[str], options: Sequence[str]) -> str:
    """`arguments` are those of `instaparam`, and `options` those of sbatch."""
    job_name = re.sub(r"[^\w.-]+", "-", name)
    command = [sys.executable, "-P", "-m", "sweep", *arguments, "--address", ADDRESS]
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {line}" for line in (f"--job-name={job_name}", *_DEFAULTS, *_directives(options))),
        "",
        f"cd {shlex.quote(str(Path.cwd()))} || exit",
        "# With exec, Slurm's signal reaches the sweep, which then stops and requeues the job.",
        f"exec {shlex.join(command)}",
    ]
    return "\n".join(lines) + "\n"


def require_accepted(script: str, options: Sequence[str]) -> None:
    """Asks Slurm whether it would take the job."""
    try:
        _sbatch("--test-only", script, options)
    except SweepError as error:
        raise InputError(f"--slurm: {error}") from None


def submit_script(script: str, options: Sequence[str]) -> str:
    """The job's id."""
    return _sbatch("--parsable", script, options).rpartition("\n")[2].partition(";")[0]


def shortfall(resources: Resources, options: Sequence[str]) -> str | None:
    """Why the job may be refused after its wait in the queue. A site's defaults can still give it enough."""
    asked = [*options, *(name.lower() for name in os.environ if name.startswith("SBATCH_"))]
    if resources.gpus and not any(re.search(_FOR_GPUS, word) for word in asked):
        return "trials need a GPU, and no option asks Slurm for one, as --gres=gpu:1 would."
    if resources.cpus > 1 and not any(re.search(_FOR_CORES, word) for word in asked):
        return f"trials need {resources.cpus} cores, and no option asks Slurm for them, as -c would."
    return None


def _sbatch(mode: str, script: str, options: Sequence[str]) -> str:
    """The options go here as well, since variables such as SBATCH_ACCOUNT overrule those in a script."""
    return output_of("sbatch", mode, *_DEFAULTS, *options, given=script)


def _directives(words: Sequence[str]) -> list[str]:
    """A line for each option, with its value."""
    lines: list[str] = []
    for word in words:
        if not word.isprintable():
            raise InputError(
                f"{word!r}: an option of sbatch cannot hold a line break or a control character."
            )
        if word.startswith("-"):
            _require_allowed(word)
            lines.append(_quoted(word))
        elif lines:
            lines[-1] += f" {_quoted(word)}"
        else:
            raise InputError(f"{word}: give one SPEC, and then sbatch's options, such as --time=4:00:00.")
    return lines


def _require_allowed(word: str) -> None:
    """sbatch takes abbreviations."""
    option = word.partition("=")[0] if word.startswith("--") else word[:2]
    for spellings, reason in _REFUSED.items():
        if any(spelling.startswith(option) for spelling in spellings.split()):
            raise InputError(f"{option} cannot go with --slurm: {reason}")


def _quoted(word: str) -> str:
    """sbatch splits a line at spaces, cuts it at #, and knows quotes and backslashes."""
    escaped = re.sub(r"""(["'\\#])""", r"\\\1", word)
    return f'"{escaped}"' if " " in word or not word else escaped
