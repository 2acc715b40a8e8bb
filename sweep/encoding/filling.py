"""Hands batches of examples to workers, and stores each one's features as a shard."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from filelock import Timeout
from numpy.typing import NDArray

from instaparam_core.data.dataset import Digests
from instaparam_core.encoders.shards import Shards
from sweep.encoding.workers import Worker

_SECONDS_BETWEEN_TRIES = 0.2


class Chunk(NamedTuple):
    """The examples of one shard."""

    keys: Digests
    read: Callable[[], NDArray[Any]]


def fill(
    shards: Shards, chunks: Sequence[Chunk], workers: Sequence[Worker], on_done: Callable[[int], None]
) -> None:
    """Ends the workers. `on_done` is told how many examples a shard has added, also another process's."""
    waiting, over = deque(chunks), threading.Event()
    outcomes: queue.SimpleQueue[int | BaseException] = queue.SimpleQueue()

    def serve(worker: Worker) -> None:
        try:
            worker.start()
            while not over.is_set() and (chunk := _next_of(waiting)):
                if _stored(shards, chunk, worker):
                    outcomes.put(len(chunk.keys))
                else:  # another sweep is at it, and may yet be killed
                    waiting.append(chunk)
                    over.wait(_SECONDS_BETWEEN_TRIES)
            worker.end()  # on a cluster, a worker whose node was lost may be waiting for its place
        except BaseException as error:
            outcomes.put(error)

    threads = [threading.Thread(target=serve, args=[each], name="encoding", daemon=True) for each in workers]
    try:
        for thread in threads:
            thread.start()
        for _ in chunks:
            if isinstance(outcome := outcomes.get(), BaseException):
                raise outcome
            on_done(outcome)
    finally:
        over.set()
        for worker in workers:
            worker.end()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()


def _next_of(waiting: deque[Chunk]) -> Chunk | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _stored(shards: Shards, chunk: Chunk, worker: Worker) -> bool:
    with ExitStack() as claim:
        try:
            claim.enter_context(shards.claim(chunk.keys))
        except Timeout:
            return False
        if not shards.has(chunk.keys):
            shards.add(chunk.keys, worker.encode(chunk.read()))
    return True
