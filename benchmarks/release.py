"""Steps on a CPU against those of the last release, and in bfloat16. It needs the git history.

Each version trains in a process of its own, and they take turns, a few batches at a time.
"""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import torch

from instaparam_core.data.sources import load_dataset
from instaparam_core.scenarios.stream import TaskStream
from sweep.spec import load_spec

RELEASE = "60f163c"
ROOT = Path(__file__).parent.parent
TURNS_PER_TASK = 4
WORK = {
    "compact": ("instaparam", {}, 25),
    "finetune": ("finetune", {}, 25),
    "er_ace on slim_resnet18": ("er_ace", {"backbone": "slim_resnet18", "crop": 4}, 5),
    "paper": ("instaparam", {"model": "paper", "iterations": 1}, 1),
    "single": ("instaparam", {"model": "single", "iterations": 1}, 1),
}
"""The method, its parameters, and the batches in a turn."""

# Only what both versions have. For each line that it reads, it trains a turn and prints its time.
_TRAINING = """
import json, sys, time
import torch
from instaparam_core import StreamInfo
from instaparam_core.training.loading import load_method

torch.set_num_threads(1)
torch.manual_seed(0)
info, tasks = torch.load(sys.argv[1])
method = load_method(sys.argv[2])
params = method.Params(flip=True, **json.loads(sys.argv[3]))
learner = method(params, StreamInfo(**info), 0, torch.device("cpu"))
for task, turns in enumerate(tasks):
    learner.begin_task(task)
    for turn in turns:
        if not sys.stdin.readline():
            sys.exit()
        started = time.process_time()
        for x, y in turn:
            learner.observe(x, y)
        print((time.process_time() - started) / len(turn), flush=True)
    learner.end_task(task)
"""


def measure(data: list[str], folder: Path) -> Iterator[str]:
    release, stream = checkout_of_the_release(folder), folder / "stream.pt"
    for name, (method, params, batches) in WORK.items():
        turns = save_stream(data, stream, batches)
        before, now = _in_turns(method, [(release, params), (ROOT, params)], stream, turns)
        yield f"{name}: {now:.1f} ms, and {before:.1f} ms in {RELEASE}: {before / now:.2f} times as fast"
    turns = save_stream(data, stream, 10)
    for width in (32, 96):
        versions = [(ROOT, {"width": width, "precision": p}) for p in ("float32", "bfloat16")]
        full, half = _in_turns("instaparam", versions, stream, turns)
        yield f"compact at width {width}: {half:.1f} ms in bfloat16, and {full:.1f} ms in float32"


def checkout_of_the_release(folder: Path) -> Path:
    """One that `folder` has already is kept, so a machine without the history can be given it."""
    if not (folder / RELEASE).is_dir():
        packages = ["instaparam_core", "search_spaces", "sweep"]
        archive = subprocess.check_output(
            ["git", "archive", f"--prefix={RELEASE}/", RELEASE, *packages], cwd=ROOT
        )
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder / RELEASE


def _in_turns(
    method: str, versions: Sequence[tuple[Path, Mapping[str, object]]], stream: Path, turns: int
) -> list[float]:
    """The milliseconds of a step, for each version's code and parameters. The first turn warms up."""
    with ExitStack() as stack:
        processes = [
            stack.enter_context(start(code, _TRAINING, stream, method, json.dumps(params)))
            for code, params in versions
        ]
        seconds = [[answers([process])[0] for process in processes] for _ in range(turns)]
    return [1e3 * fmean(own) for own in zip(*seconds[1:], strict=True)]


def save_stream(settings: list[str], file: Path, batches_a_turn: int) -> int:
    images = f"data.samples_per_task={10 * TURNS_PER_TASK * batches_a_turn}"
    spec = load_spec("cifar10", [*settings, images], searching=False)
    stream = TaskStream(load_dataset(spec.data), spec.data, spec.protocol, seed=0)
    keys = ("image_shape", "classes_per_task", "batches_per_task", "task_known")
    tasks = [list(stream.batches(task)) for task in range(stream.info.num_tasks)]
    in_turns = [[t[i : i + batches_a_turn] for i in range(0, len(t), batches_a_turn)] for t in tasks]
    torch.save([{key: getattr(stream.info, key) for key in keys}, in_turns], file)
    return sum(map(len, in_turns))


def start(code: Path, program: str, *arguments: object) -> subprocess.Popen[str]:
    """On the packages in `code`: under -c, Python imports from the working directory first."""
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.Popen(command, cwd=code, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def answers(processes: Sequence[subprocess.Popen[str]], order: object = "") -> list[float]:
    """They all get that line at once, and each prints a number."""
    for process in processes:
        print(order, file=process.stdin, flush=True)
    return list(map(_answer, processes))


def _answer(process: subprocess.Popen[str]) -> float:
    assert process.stdout
    if not (line := process.stdout.readline()):
        raise subprocess.CalledProcessError(process.wait(), "a benchmark's training")
    return float(line)
