"""What a sweep's trials are given to learn from."""

from dataclasses import dataclass
from typing import Self

from instaparam_core.config import SCRIPTS_OWN
from instaparam_core.data.dataset import Dataset
from instaparam_core.scenarios.stream import TaskStream
from sweep.runner.training import stream_of
from sweep.search.lengths import StreamLengths
from sweep.spec import RunSpec


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    """Without the test images."""
    stream: TaskStream | None
    """None for a script, which makes its own."""
    lengths: StreamLengths

    @classmethod
    def of(cls, run: RunSpec, dataset: Dataset) -> Self:
        dataset = dataset.without_test()
        stream = None if run.data.source == SCRIPTS_OWN else stream_of(run, dataset)
        lengths = StreamLengths.of(stream) if stream else StreamLengths.in_thousandths()
        if not run.method.gives_short_runs:
            lengths = StreamLengths(lengths.full, None)
        return cls(dataset, stream if run.method.reads_our_stream else None, lengths)
