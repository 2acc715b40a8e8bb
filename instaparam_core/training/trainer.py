"""Takes a learner through a stream, one task a step."""

import copy
import math
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from instaparam_core import gpu
from instaparam_core.errors import InputError
from instaparam_core.global_state import seeded
from instaparam_core.learner import NEWLY_LOGGED, Batches, Learner
from instaparam_core.measurements import CurvePoint, Measurements, Split
from instaparam_core.metrics import Looks
from instaparam_core.object_graph import digests, reachable, runs_users_code
from instaparam_core.params import validated_params
from instaparam_core.scenarios.stream import TaskStream
from instaparam_core.stream_info import StreamInfo
from instaparam_core.training import evaluation
from instaparam_core.training.evaluation import Kind, Prediction
from instaparam_core.training.logbook import Logbook, take_logged
from instaparam_core.training.modes import being_evaluated
from instaparam_core.training.observing import Observer, Turns

Weights = dict[str, Any]
PretrainingCache = Callable[[Callable[[], Weights]], Weights]
"""Given a function that pre-trains, returns its result, perhaps from an earlier call."""

_OURS = "instaparam_core."
_BUILDING, _TRAINING, _EVALUATING, _AFTER_PRETRAINING = range(4)


class Trainer:
    """One run. It can be saved and restored between tasks, and then ends where an unbroken one does.

    Each task draws its random numbers from its own seed, so no generator's state needs saving, and
    extra evaluations do not change what is learned.

    Under `predict_test`, test images are predicted at each evaluation, but not compared with their labels.
    On a GPU it is used inside a `gpu.Seat`, and `clock` gives the seconds of the card that are the run's.
    """

    def __init__(
        self,
        stream: TaskStream,
        method: type[Learner],
        params: Mapping[str, Any],
        *,
        seed: int,
        device: str | torch.device = "cpu",
        capture: bool = True,
        clock: Callable[[], float] | None = None,
        splits: tuple[Split, ...] = ("validation",),
        predict_test: bool = False,
        pretraining_cache: PretrainingCache = lambda pretrain: pretrain(),
    ) -> None:
        self.stream = stream
        self.tasks_done = 0
        self.measurements = Measurements(looks={split: Looks(joint=method.joint) for split in splits})
        self.test_predictions: list[Prediction] = []
        self._predict_test = predict_test
        self._method = method
        self._params = validated_params(method.Params, params)
        require_served(method, self._params, stream.info)
        self._seed = seed
        self._device = torch.device(device)
        self._on_gpu = gpu.is_gpu(self._device)
        self._clock = clock or (time.perf_counter if self._on_gpu else time.process_time)
        self._splits = splits
        self._pretraining_cache = pretraining_cache
        # A learner that has `pretrain` takes its weights from another, and gets the first task only once.
        self.learner = self._build_learner(1 if _pretrains(method) else stream.protocol.pretrain_epochs)
        self._observer = Observer(self.learner, stream.protocol.batch_size, capture=capture)

    @property
    def finished(self) -> bool:
        return self.tasks_done == self.stream.info.num_tasks

    def step(self, after_batch: Callable[[], None] = lambda: None) -> None:
        """Learns the next task, and adds a row to the accuracy matrix of each split."""
        with closing(self.step_in_turns(after_batch)) as turns:
            deque(turns, maxlen=0)

    def step_in_turns(self, after_batch: Callable[[], None] = lambda: None) -> Turns:
        """As `step`, with pauses in which other runs may use the process."""
        started = self._clock()
        task, measured, protocol = self.tasks_done, self.measurements, self.stream.protocol
        batches = self._batches_before(task + 1) - self._batches_before(task)
        if protocol.forward_transfer and not self._method.joint:
            tasks = range(task, task + 1) if task else range(1, self.stream.info.num_tasks)
            self._evaluate("ahead" if task else "untrained", tasks)
        logbook = Logbook(self._batches_before(task), batches)
        with seeded(self._device, self._seed, _TRAINING, task):
            if task == 0 and protocol.pretrain_epochs:
                yield from self._pretrain(after_batch)
            elif not self._method.joint:
                yield from self._learn_online(task, logbook, after_batch)
            elif task + 1 == protocol.first_scored_task:
                logbook = Logbook(0, sum(self.stream.info.batches_per_task))
                yield from self._learn_jointly(logbook, after_batch)
        logbook.collect(self.learner, batches)
        measured.logged.append(logbook.logged())
        self.tasks_done += 1

        self._evaluate("row", range(self.tasks_done))
        if protocol.evaluate_every:
            row = getattr(measured, self._splits[0])[-1]
            measured.curve.append(CurvePoint(batch=self._batches_before(task + 1), accuracies=row))
        if self.finished:
            with seeded(self._device, self._seed, _EVALUATING), being_evaluated(self.learner):
                measured.routes = evaluation.routes(self.learner, self.stream)
        count = self.learner.parameter_count()
        measured.parameter_count = None if count is None else int(count)
        take_logged(self.learner)  # so that the next task is the same after a resume
        measured.stored_bytes, measured.whole_tasks = self._observer.stored_bytes(), self.learner.whole_tasks
        if self._on_gpu:
            measured.gpu, measured.not_captured = torch.cuda.get_device_name(), self._observer.obstacle
            measured.gpu_memory_bytes = max(gpu.memory_bytes(), measured.gpu_memory_bytes or 0)
        measured.cpu_seconds += self._clock() - started

    def state_dict(self) -> dict[str, Any]:
        return {
            "tasks_done": self.tasks_done,
            "measurements": self.measurements.model_dump(),
            "learner": _plain(self.learner.state_dict(), "state_dict()"),
            # What a TrainedModel needs in place of the data set.
            "stream_info": asdict(self._told(1)),
            "class_names": self.stream.class_names,
            "task_labels": [labels.tolist() for labels in self.stream.task_labels],
            "permutations": self.stream.permutations,
            "normaliser": asdict(self.stream.normalise),
            "standardiser": self.stream.standardise and asdict(self.stream.standardise),
            "columns": self.stream.dataset.columns,
            "stored_as_bytes": self.stream.dataset.x_train.dtype == "uint8",
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.tasks_done = state["tasks_done"]
        self.measurements = Measurements.model_validate(state["measurements"])
        self.learner.load_state_dict(state["learner"])
        self.learner.task = max(self._tasks_learned(self.tasks_done) - 1, 0)
        take_logged(self.learner)  # what it logged when it was built belongs to the first task

    def attribute_digests(self) -> dict[str, str]:
        """Of what a user's learner carries into its next task. One that is restored must have the same."""
        learner, kinds = self.learner, type(self.learner).__mro__
        if not (learner.resumable and runs_users_code(reachable(learner))):
            return {}
        transient = {name for kind in kinds for name in vars(kind).get("transient", ())}
        carried = {name: value for name, value in vars(learner).items() if name not in transient}
        return digests(carried, leaving_out=[learner, getattr(learner, "stream_info", None)])

    def probe(self) -> Tensor | None:
        """For a user's learner that has finished on a CPU. A GPU's logits vary too much to compare."""
        if self.finished and self._device.type == "cpu" and runs_users_code(reachable(self.learner)):
            with suppress(Exception):  # a method need not take noise for an image
                return evaluation.probe(self.learner)
        return None

    def _build_learner(self, epochs: int) -> Learner:
        params = copy.deepcopy(self._params)  # a learner may change its own
        info = self._told(epochs).on(self._device)
        with seeded(self._device, self._seed, _BUILDING):
            return self._method.variant_for(params)(params, info, self._seed, self._device)

    def _told(self, epochs: int) -> StreamInfo:
        """The stream as a learner gets it, with so many passes over a pre-trained task."""
        stream, batches = self.stream, list(self.stream.info.batches_per_task)
        offline = [epochs * batches[0]] if stream.protocol.pretrain_epochs else []
        if self._method.joint:
            images = sum(len(task.train) for task in stream.tasks)
            batches = [0] * (len(batches) - 1) + [math.ceil(images / stream.protocol.batch_size)]
        return replace(stream.info, batches_per_task=(*offline, *batches[len(offline) :]))

    def _learn_online(self, task: int, logbook: Logbook, after_batch: Callable[[], None]) -> Turns:
        every = self.stream.protocol.evaluate_every
        self._observer.begin_task(task)
        for number, (x, y) in enumerate(self.stream.batches(task, self._device), start=1):
            yield from self._observer.observe(x, y, f"batch {number} of task {task + 1}")
            logbook.collect(self.learner, number)
            after_batch()
            if every and number % every == 0 and number < self.stream.info.batches_per_task[task]:
                yield from self._observer.read_losses()
                self._evaluate("within", range(task + 1), number)
                row = self.measurements.looks[self._splits[0]].within.pop()
                point = CurvePoint(batch=self._batches_before(task) + number, accuracies=row)
                self.measurements.curve.append(point)
        yield from self._end_streamed_task(task)

    def _learn_jointly(self, logbook: Logbook, after_batch: Callable[[], None]) -> Turns:
        """The steps that follow only evaluate, so each row repeats the one before, and adds a task."""
        last = self.stream.info.num_tasks - 1
        self._observer.begin_task(last)
        for number, (x, y) in enumerate(self.stream.all_batches(self._device), start=1):
            yield from self._observer.observe(x, y, f"batch {number} of the shuffled pass")
            logbook.collect(self.learner, number)
            after_batch()
        yield from self._end_streamed_task(last)

    def _end_streamed_task(self, task: int) -> Turns:
        yield from self._observer.end_task(task)
        self.measurements.add_work(self._observer.flops.total, self._observer.images)

    def _pretrain(self, after_batch: Callable[[], None]) -> Turns:
        protocol = self.stream.protocol

        def epoch(batch_size: int) -> Batches:
            for batch in self.stream.pretraining_epoch(batch_size, self._device):
                yield batch
                after_batch()

        if _pretrains(self._method):
            # A separate learner pre-trains, so that a run is the same with and without the cache.
            def pretrain() -> Weights:
                epochs = protocol.pretrain_epochs
                weights = self._build_learner(epochs).pretrain(epoch, epochs)
                return dict(_plain(weights, "pretrain()"))

            started = self._clock()
            self.learner.load_pretrained(self._pretraining_cache(pretrain))
            with seeded(self._device, self._seed, _AFTER_PRETRAINING):
                self.learner.after_pretraining(epoch(protocol.batch_size))
            self.measurements.pretraining_seconds = self._clock() - started
            return
        self._observer.begin_task(0)
        for number in range(1, protocol.pretrain_epochs + 1):
            for x, y in epoch(protocol.batch_size):
                yield from self._observer.observe(x, y, f"epoch {number} of pre-training")
        yield from self._observer.end_task(0)

    def _evaluate(self, kind: Kind, tasks: range, batches: int | None = None) -> None:
        for split in self._splits:
            evaluation.add_accuracies(
                self.measurements, self.stream, split, self._predict(split, kind, tasks, batches)
            )
        if self._predict_test:
            started = self._clock()
            self.test_predictions += self._predict("test", kind, tasks, batches)
            self.measurements.cpu_seconds -= self._clock() - started  # a run costs what its trial did

    def _predict(self, split: Split, kind: Kind, tasks: range, batches: int | None) -> list[Prediction]:
        logged = take_logged(self.learner)
        with seeded(self._device, self._seed, _EVALUATING):
            seen = self._tasks_learned(tasks.stop)
            predicted = evaluation.predictions(self.learner, self.stream, split, kind, tasks, seen, batches)
        # Test images must not reach a value that could be the objective.
        vars(self.learner)[NEWLY_LOGGED] = logged
        return predicted

    def _tasks_learned(self, tasks_done: int) -> int:
        all_at_once = self._method.joint and tasks_done >= self.stream.protocol.first_scored_task
        return self.stream.info.num_tasks if all_at_once else tasks_done

    def _batches_before(self, task: int) -> int:
        return sum(self.stream.info.batches_per_task[self.stream.protocol.first_scored_task - 1 : task])


def pretraining_key(method: type[Learner], params: Mapping[str, Any]) -> Mapping[str, Any]:
    """A user's subclass does not inherit a key, since its own code and parameters may act in pre-training."""
    if method.__module__.startswith(_OURS) or "pretrain_key" in vars(method):
        return method.pretrain_key(validated_params(method.Params, params))
    return params


def _pretrains(method: type[Learner]) -> bool:
    return method.pretrain is not Learner.pretrain


def require_served(method: type[Learner], params: Any, info: StreamInfo) -> None:
    if info.setting not in method.settings:
        raise InputError(
            f"method: {method.__name__} cannot serve a stream that is {info.setting}. "
            f"It serves {' and '.join(method.settings)}: see protocol.setting."
        )
    try:
        method.check_stream(params, info)
    except InputError as error:
        raise InputError(f"method: {method.__name__} cannot serve this stream: {error}") from None


def _plain(state: Any, where: str) -> Any:
    """Stored states are never unpickled, so one with other objects in it could not be read back."""
    if type(state) in (dict, OrderedDict, Counter, list, tuple):
        for key, value in state.items() if isinstance(state, dict) else enumerate(state):
            _plain(key, f"a key of {where}")
            _plain(value, f"{where}[{key!r}]")
    elif type(state) not in (Tensor, Parameter, bool, int, float, str, bytes, type(None)):
        raise TypeError(
            f"{where} is a {type(state).__name__}. Use tensors, Python numbers, strings, lists and dicts."
        )
    return state
