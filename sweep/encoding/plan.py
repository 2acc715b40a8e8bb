"""From the sweeps of a launch to what must be encoded, and from that to what their runs are given."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.dataset import Dataset
from instaparam_core.data.mapping import taken
from instaparam_core.encoders.results import FrozenFeatures, Part
from instaparam_core.encoders.shards import Shards
from instaparam_core.scenarios.splits import Indices, split_into_tasks
from sweep.display.live import LiveView
from sweep.encoding.backbones import as_an_encoder, frozen_backbones
from sweep.encoding.filling import fill
from sweep.encoding.needs import Need
from sweep.encoding.pending import PendingDataset, made_up_features
from sweep.encoding.workers import Assignment, Worker, local_workers
from sweep.messages import counted
from sweep.runner.training import stream_of
from sweep.spec import Resources, RunSpec, Spec
from sweep.store.records import EncodingRecord

Workers = Callable[[Assignment, int], AbstractContextManager[Sequence[Worker]]]
"""Gives workers for an encoder: as many as there is room for, and no more than that number."""


class Use(NamedTuple):
    """How one sweep uses its data."""

    spec: Spec | RunSpec
    dataset: Dataset
    """Its test examples are encoded too, if it has any."""
    runs: Sequence[RunSpec]
    """Their streams have all the examples that any of its runs will meet."""


class Served(NamedTuple):
    """What the runs of one sweep are given."""

    dataset: Dataset
    frozen: tuple[FrozenFeatures, ...] = ()
    records: tuple[EncodingRecord, ...] = ()


class Estimate(NamedTuple):
    encoder: str
    noun: str
    examples: int
    lacking: int
    """How many of them the cache does not have."""
    seconds: float
    """What those take on one core, or on one card."""


@dataclass
class _Shared:
    """The sweeps that use one encoder on the same examples."""

    backbone: str | None
    """None for `data.encoder`."""
    uses: list[int] = field(default_factory=list)
    mirrored: bool = False


class Plan:
    """Making it loads the frozen backbones, and writes nothing."""

    def __init__(self, uses: Sequence[Use]) -> None:
        self._uses = uses
        groups: dict[Any, _Shared] = {}
        for number, (spec, dataset, _) in enumerate(uses):
            pending = isinstance(dataset, PendingDataset)
            for name, mirrored in ({None: False} if pending else frozen_backbones(spec)).items():
                # A user's backbone is given images as the stream normalises them.
                is_general = name is None or (name.startswith("timm:") and spec.data.scenario == "split")
                key = (id(dataset), name, None if is_general else spec.data.model_dump_json())
                group = groups.setdefault(key, _Shared(name))
                group.uses.append(number)
                group.mirrored |= mirrored and dataset.has_images
        needs = ((self._need_of(group), group) for group in groups.values())
        self._groups = {need: group for need, group in needs if need}

    def estimates(self, resources: Resources) -> list[Estimate]:
        """For a dry run. A few examples are timed on one core or one card of this machine."""
        found = []
        for need in self._groups:
            lacking, seconds = int(need.lacking(Shards.of(need.assignment.signature)).sum()), 0.0
            if lacking:
                [worker] = local_workers(need.assignment, resources.changed(cpus=1), 1, 1)
                try:
                    worker.start()
                    sample = need.sample(on_gpu=worker.on_gpu)
                    worker.encode(sample if worker.on_gpu else sample[:1])  # the first pass allocates memory
                    seconds = lacking * worker.encode(sample).seconds / len(sample)
                finally:
                    worker.end()
            found.append(
                Estimate(str(need.assignment.recipe), need.raw.noun, len(need.keys), lacking, seconds)
            )
        return found

    def made_up(self) -> list[Served]:
        """For a dry run, which times steps that look up features."""
        served = [Served(use.dataset) for use in self._uses]
        for need, group in self._groups.items():
            features = made_up_features(need.assignment.signature, len(need.keys))
            for number in group.uses if group.backbone else ():
                frozen = FrozenFeatures(group.backbone or "", need.indices, features, is_made_up=True)
                served[number] = served[number]._replace(frozen=(*served[number].frozen, frozen))
        return served

    def carried_out(self, workers: Workers, view: LiveView) -> list[Served]:
        served = [Served(use.dataset) for use in self._uses]
        for need, group in self._groups.items():
            spec, dataset, _ = self._uses[group.uses[0]]
            assignment, name = need.assignment, f"{spec.data.source} {spec.data.path}"
            with Shards.opened(assignment.signature, str(assignment.recipe)) as shards:
                _encode_what_lacks(need, shards, workers, view)
                record, frozen = need.record(shards), []
                if isinstance(dataset, PendingDataset):
                    starts = {"train": 0, "test": len(dataset.y_train)}
                    rows = np.concatenate([starts[part] + own for part, own in need.indices.items()])
                    features, file = need.assembled(
                        shards, rows, len(dataset.y_train) + len(dataset.y_test), name
                    )
                    dataset = dataset.with_features(features, file)
                else:
                    features, _ = need.assembled(
                        shards, np.arange(len(need.keys)), len(need.keys), f"{name} frozen"
                    )
                    frozen = [FrozenFeatures(group.backbone or "", need.indices, features)]
            if need.raw.kind == "text" and not assignment.recipe.is_users:
                view.say(record.cut_texts)
            for number in group.uses:
                _, earlier, records = served[number]
                served[number] = Served(dataset, (*earlier, *frozen), (*records, record))
        return served

    def _need_of(self, group: _Shared) -> Need | None:
        spec, dataset, _ = self._uses[group.uses[0]]
        indices = _needed(dataset, (run for number in group.uses for run in self._uses[number].runs))
        if not group.mirrored:
            del indices["mirrored"]
        if isinstance(dataset, PendingDataset):
            raw = dataset.raw
            return Need(
                assignment=Assignment(dataset.recipe, dataset.signature, spec.project),
                raw=raw,
                indices=indices,
                read=lambda part, some: taken(raw.x_test if part == "test" else raw.x_train, some),
                reads_as_stored=True,
            )
        stream = stream_of(spec.run() if isinstance(spec, Spec) else spec, dataset)
        if stream.standardise or not (found := as_an_encoder(group.backbone or "", spec, stream)):
            return None

        def read(part: Part, some: Indices) -> NDArray[Any]:
            examples = stream.stored("test" if part == "test" else "train", some)
            return np.ascontiguousarray(examples[:, :, ::-1]) if part == "mirrored" else examples

        as_stored = spec.data.scenario in ("split", "given")
        assignment = Assignment(*found, spec.project)
        return Need(assignment=assignment, raw=dataset, indices=indices, read=read, reads_as_stored=as_stored)


def served_alone(run: RunSpec, dataset: Dataset, view: LiveView) -> Served:
    """For one run outside a sweep. `dataset` has passed `awaiting_features`."""

    def workers(assignment: Assignment, most: int) -> AbstractContextManager[Sequence[Worker]]:
        return nullcontext(local_workers(assignment, run.resources, most))

    [served] = Plan([Use(run, dataset, [run])]).carried_out(workers, view)
    return served


def _needed(dataset: Dataset, runs: Iterable[RunSpec]) -> dict[Part, Indices]:
    streams = {(run.data.model_dump_json(), run.protocol.tune_tasks): run.data for run in runs}
    tasks = [task for (_, most), data in streams.items() for task in split_into_tasks(dataset, data)[:most]]
    train, validation, test = (
        np.unique(np.concatenate([getattr(task, split) for task in tasks]))
        for split in ("train", "validation", "test")
    )
    parts: dict[Part, Indices] = {"train": np.union1d(train, validation), "test": test, "mirrored": train}
    return {part: own for part, own in parts.items() if len(own)}


def _encode_what_lacks(need: Need, shards: Shards, workers: Workers, view: LiveView) -> None:
    lacking, recipe = need.lacking(shards), need.assignment.recipe
    total, done = int(lacking.sum()), 0
    if not total:
        view.say(f"The cache has the features of all {counted(len(need.keys), need.raw.noun)} from {recipe}")
        return
    headline = f"Encoding {counted(total, need.raw.noun)}"
    before = len(np.unique(need.keys)) - total
    view.say(
        f"{headline} with {recipe}, once for all runs" + f" ({before:,} more are in the cache)" * bool(before)
    )
    view.step(headline)

    def show(count: int) -> None:
        nonlocal done
        done += count
        view.update(headline, done / total)

    with workers(need.assignment, len(list(need.chunks(lacking, on_gpu=False)))) as crew:
        view.update(headline, 0.0)
        fill(shards, list(need.chunks(lacking, on_gpu=crew[0].on_gpu)), crew, show)
    view.step("Starting")
