"""A dry run: checks everything, shows sample trials and estimates the time, and writes nothing."""

import math
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from statistics import fmean, median

from rich.console import Group, RenderableType

from instaparam_core.scenarios.stream import TaskStream
from instaparam_core.training.evaluation import classify
from instaparam_core.training.randomness import seeded
from sweep.commands.launch import Launch
from sweep.commands.search import checked
from sweep.commands.train import on_this_machine
from sweep.display.tables import table
from sweep.messages import SweepError, counted, duration, listed, value
from sweep.runner.session import check_this_machine
from sweep.runner.training import build_trainer
from sweep.search.rounds import Course
from sweep.search.sampling import Sampler
from sweep.spec import RunSpec, Spec, trial_params
from sweep.store.directory import SweepDirectory

_SAMPLES = 5
_BATCHES = 12
_SECONDS_A_SAMPLE = 3.0


def estimate_sweep(spec: Spec, directory: SweepDirectory, launch: Launch) -> RenderableType:
    spec, stream = checked(spec, directory, launch)
    if launch.address is None:
        slots = check_this_machine(spec.resources)
    else:
        checkpoints = launch.checkpoints(directory, "dry-run")
        with launch.runner(spec, stream.dataset, checkpoints) as runner:
            slots = runner.slots()
        spec = spec.changed(resources=spec.resources.changed(gpus=0.0))

    sampler = Sampler(spec)
    total = sampler.total(None)
    samples = table("trial", "time", *spec.space)
    seconds, problems = [], []
    for number in range(min(_SAMPLES, total)):
        searched = sampler.propose(number, None) if number else None
        shown = spec.params if searched is None else searched
        try:
            seconds.append(_trial_seconds(spec.run(params=trial_params(spec, searched)), stream))
            cost = duration(seconds[-1])
        except Exception as error:
            problems.append(f"Trial {number} would fail: {type(error).__name__}: {error}")
            cost = "fails"
        samples.add_row(str(number), cost, *(value(shown.get(name)) for name in spec.space))
    if not seconds:
        raise SweepError(problems[0])

    finished = sum(trial.finished for trial in directory.read_trials())
    to_go = max(0, total - finished)
    slots = max(1, min(slots, spec.search.max_concurrent or slots, to_go))
    images = sum(len(task.train) for task in stream.tasks)
    where = "this machine's CPU" if launch.address else "this machine"
    left_out = ["start-up", *["pre-training"] * bool(spec.protocol.pretrain_epochs)]
    left_out += ["pruning"] * (spec.search.pruner == "median")
    runs, as_race = to_go, ""
    if spec.search.pruner == "race" and to_go:
        usual = Course.of(stream).for_trials(total, spec.search.trials).usual_cost(total, spec.search.trials)
        runs = math.ceil(usual * to_go / total)
        as_race = f" in a race that costs about {counted(runs, 'whole run')}"
    return Group(
        f"{spec.name}: {spec.method} on {counted(len(stream.tasks), 'task')}, {images:,} training images",
        "",
        samples,
        "",
        *problems,
        f"{counted(to_go, 'trial')} to run{as_race}, {slots} at a time: about "
        f"{duration(math.ceil(runs / slots) * fmean(seconds))}, judged by a few batches on {where}, "
        f"and leaving out {listed(left_out)}.",
        f"Nothing was written. Without --dry-run, the sweep goes to {directory.as_given}.",
    )


def _trial_seconds(run: RunSpec, stream: TaskStream) -> float:
    def timed(work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    with on_this_machine(run):
        trainer = build_trainer(run, stream.dataset)
        learner, known_task = trainer.learner, 0 if run.protocol.task_known else None
        with seeded(learner.device, run.seed):
            learner.begin_task(0)
            steps: list[float] = []
            for x, y in islice(stream.batches(0), _BATCHES):
                steps.append(timed(partial(learner.observe, x.to(learner.device), y.to(learner.device))))
                if len(steps) > 1 and sum(steps) > _SECONDS_A_SAMPLE:
                    break
            learner.end_task(0)
            trainer.state_dict()  # refuses one that could not be read back
            x = stream.normalise(stream.held_out_images("validation", 0)[0])
            per_image = min(timed(partial(classify, learner, x, known_task, 1)) for _ in range(2)) / len(x)

    total, held_out = 0.0, 0
    every = run.protocol.evaluate_every or math.inf
    for number, (task, batches) in enumerate(zip(stream.tasks, stream.info.batches_per_task, strict=True), 1):
        held_out += len(task.validation)
        if number >= stream.protocol.first_scored_task:
            total += batches * median(steps[1:] or steps) + (1 + batches // every) * held_out * per_image
    return total
