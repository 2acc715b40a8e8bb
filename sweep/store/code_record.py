"""Which code a sweep runs now. Each run carries a label of the code that it ran, and only like competes."""

from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel, ConfigDict

from sweep.store.records import RunRecord


class CodeRecord(BaseModel):
    """Later releases must read it: add only optional fields."""

    model_config = ConfigDict(frozen=True)

    labels: list[str] = [""]
    """New runs get the first. The user has said that the others stand for the same code."""
    earlier: list[str] = []
    """The labels from before the last edit."""
    alike: list[list[str]] = []
    """Each set of labels that the user has said to stand for the same code, in case they come back to it."""
    named: list[str] = []
    """All that its specs have named, as in `Code`."""
    launched_at: float = 0.0
    digests: dict[str, str] | None = None
    """Of each file of the user's. None in a record that was inferred, until a launch adds to the sweep."""
    superseded_runs_count: bool = False
    """They keep their ranking for as long as no run of this release is added beside them."""

    @classmethod
    def inferred(cls, runs: Iterable[RunRecord]) -> Self:
        """For a sweep without a record: its code is that of its latest run."""
        latest_first = sorted(runs, key=_last_heard_of, reverse=True)
        labels = list(dict.fromkeys(run.config.code for run in latest_first)) or [""]
        return cls(labels=labels[:1], earlier=labels[1:])

    def is_the_users(self, run: RunRecord) -> bool:
        """Whether a run had the user's code as it is now."""
        return run.config.code in self.labels

    def counts(self, run: RunRecord) -> bool:
        """Whether a run had the same code, the user's and ours, as those that it would compete with."""
        return self.is_the_users(run) and (self.superseded_runs_count or not run.config.superseded)


def _last_heard_of(run: RunRecord) -> float:
    return run.ended_at or max(run.row_times, default=run.created_at)
