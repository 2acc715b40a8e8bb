"""Runs jobs on GPUs. Each card has a Ray actor, which unlike a trial of Tune takes many jobs at a time."""

import tempfile
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError

from sweep.messages import HOW_TO_RESUME, SweepError
from sweep.runner.deaths import RESTARTS
from sweep.runner.dispatch import LOST_WORKERS, Dispatch, RayRunner
from sweep.runner.jobs import Job, JobSource, Progress, SweepInputs
from sweep.runner.pool import Pool
from sweep.runner.room import MOST_RUNS, Room
from sweep.runner.trainable import node_name, scratch_on_this_node
from sweep.spec import Resources

_SECONDS_AN_EXCHANGE = 0.05
_SECONDS_IDLE = 30.0
"""After so long without a job, a cluster's card is left to others."""


class CardWorker:
    """The actor. It never uses CUDA itself, so it can replace a fork in which CUDA has failed."""

    def __init__(self, sweep_inputs: list[SweepInputs], scratch: Path, worker: Resources) -> None:
        if sweep_inputs[0].spec.resources.gpus is None:
            here = ray.get_runtime_context().get_node_id()
            [node] = (node["Resources"] for node in ray.nodes() if node["NodeID"] == here)
            room = Room(MOST_RUNS, cores=max(1, int(node["CPU"] / node["GPU"] / worker.cpus)))
        else:
            room = Room(share=worker.gpus or 1.0)
        self._pool = Pool(sweep_inputs, scratch_on_this_node(scratch), room)

    def exchange(self, jobs: Sequence[Job], answers: Mapping[str, bool]) -> tuple[dict[str, Progress], int]:
        """Takes new jobs, and whether those that have reported go on. Gives new reports, and its capacity."""
        for name, going_on in answers.items():
            self._pool.answer(name, going_on=going_on)
        for job in jobs:
            self._pool.add(job)
        reports = self._pool.reports(_SECONDS_AN_EXCHANGE)
        return {name: replace(each, node=node_name()) for name, each in reports.items()}, self._pool.capacity


@dataclass(eq=False)
class _Card:
    actor: Any
    reply: Any
    """To the exchange in progress."""
    capacity: int = 0
    """It stays 0 until Ray has found the actor a GPU, so that no job waits for one that may never come."""
    keys: dict[str, str] = field(default_factory=dict)
    """Of its jobs, by their names."""
    unsent: list[Job] = field(default_factory=list)
    needed_at: float = field(default_factory=time.monotonic)


class CardRunner(RayRunner):
    def run(self, schedule: JobSource) -> None:
        dispatch = Dispatch(schedule, self)
        with ExitStack() as stack:
            scratch = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="instaparam-cards-", ignore_cleanup_errors=True)
            )
            cards = _Cards(self, dispatch, Path(scratch))
            stack.callback(cards.close)
            while dispatch.running or not dispatch.exhausted:
                cards.hand_out()
                cards.listen()
                dispatch.look(at_work=any(card.keys for card in cards.all))
                if dispatch.error:
                    raise dispatch.error


class _Cards:
    def __init__(self, runner: CardRunner, dispatch: Dispatch, scratch: Path) -> None:
        self.all: list[_Card] = []
        self._session, self._dispatch = runner.session, dispatch
        worker = runner.session.worker
        self._actors: Any = ray.remote(num_cpus=worker.cpus, num_gpus=worker.gpus or 1)(CardWorker)
        self._arguments = (ray.put(runner.shipped), scratch, worker)
        self._keys: Iterator[str] = map(str, count())
        self._waiting: deque[str] = deque()
        """The keys of jobs that have no card."""
        self._failed_starts = 0

    def hand_out(self) -> None:
        """Each job goes to the card that has the fewest. One is held for each card that is yet to come."""
        slots, running = self._dispatch.slots(), self._dispatch.running
        most = sum(max(1, card.capacity) for card in self.all) + max(0, slots - len(self.all))
        while self._dispatch.start(key := next(self._keys), most):
            self._waiting.append(key)
        while len(self.all) < min(slots, len(running)):
            actor = self._actors.remote(*self._arguments)
            self.all.append(_Card(actor, actor.exchange.remote([], {})))
        while self._waiting and (free := [card for card in self.all if len(card.keys) < card.capacity]):
            card, key = min(free, key=lambda card: len(card.keys)), self._waiting.popleft()
            card.keys[running[key].name] = key
            card.unsent.append(running[key])
        for card in list(self.all):
            if card.keys or self._waiting or self._session.keeps_workers:
                card.needed_at = time.monotonic()
            elif time.monotonic() > card.needed_at + _SECONDS_IDLE and len(self.all) > len(running):
                self._release(card)

    def listen(self) -> None:
        replied, _ = ray.wait([card.reply for card in self.all], timeout=2 * _SECONDS_AN_EXCHANGE)
        for card in [card for card in self.all if card.reply in replied]:
            try:
                reports, card.capacity = ray.get(card.reply)
            except RayActorError as error:
                self._lose(card, error)
                continue
            answers = {name: self._dispatch.report(card.keys[name], each) for name, each in reports.items()}
            card.keys = {name: key for name, key in card.keys.items() if answers.get(name, True)}
            card.reply, card.unsent = card.actor.exchange.remote(card.unsent, answers), []
            # Last in line, since `ray.wait` names the first that has replied.
            self.all.append(self.all.pop(self.all.index(card)))

    def close(self) -> None:
        for card in list(self.all):
            self._release(card)

    def _lose(self, card: _Card, error: RayActorError) -> None:
        """Its jobs go on from their checkpoints on other cards, as when its node is gone."""
        self._release(card)
        self._failed_starts = 0 if card.capacity else self._failed_starts + 1
        if self._failed_starts > RESTARTS * self._dispatch.slots():
            raise SweepError(f"No worker could be started on a GPU: {error}\n{HOW_TO_RESUME}")
        for key in card.keys.values():
            if self._dispatch.deaths[key].add():
                self._waiting.appendleft(key)
            else:
                self._dispatch.report(key, Progress(error=LOST_WORKERS))

    def _release(self, card: _Card) -> None:
        self.all.remove(card)
        ray.kill(card.actor)
