"""The last release's steps on a GPU, in as many processes as share the card.

Only its steps are timed. Its start, evaluations and checkpoints count as free, which favours it.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.release import answers, checkout_of_the_release, save_stream, start

_SECONDS = 3

# It learns a few batches of two tasks. For each line that it reads, it then trains on the third.
_TRAINING = """
import itertools, sys, time
import torch
from instaparam_core import StreamInfo
from instaparam_core.global_state import seeded
from instaparam_core.training.loading import load_method
from sweep.spec import load_spec

torch.set_num_threads(1)
info, tasks = torch.load(sys.argv[1])
spec = load_spec("cifar10", sys.argv[2:], searching=False)
method, device = load_method(spec.method), torch.device("cuda")
with seeded(device, 0):
    learner = method(method.Params(**spec.params), StreamInfo(**info), 0, device)
    for task in range(3):
        learner.begin_task(task)
        for x, y in tasks[task][0][:3]:
            learner.observe(x.to(device), y.to(device))
        if task < 2:
            learner.end_task(task)
    batches = itertools.cycle(itertools.chain(*tasks[2]))
    for line in sys.stdin:
        started, count = time.perf_counter(), 0
        while time.perf_counter() < started + float(line):
            x, y = next(batches)
            float(learner.observe(x.to(device), y.to(device)))
            count += learner.params.iterations
        print(count / (time.perf_counter() - started), flush=True)
"""


@contextmanager
def release_on_a_gpu(
    settings: list[str], folder: Path, processes: int = 1
) -> Iterator[Callable[[int], float]]:
    """Gives a function from how many of the processes train at once to their steps a second."""
    save_stream(settings, stream := folder / "stream.pt", 75)
    code = checkout_of_the_release(folder)
    with ExitStack() as stack:
        started = [stack.enter_context(start(code, _TRAINING, stream, *settings)) for _ in range(processes)]
        answers(started, 0)  # which waits until all have learned the first tasks
        yield lambda at_once: sum(answers(started[:at_once], _SECONDS))
