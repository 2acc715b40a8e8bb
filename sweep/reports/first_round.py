"""A race as its first round saw it: the one stream on which all its trials can be compared."""

from collections import Counter
from dataclasses import dataclass

from sweep.results import Results
from sweep.store.records import TrialRecord


@dataclass(frozen=True, kw_only=True)
class FirstRound(Results):
    """The sweep as if its shortest runs were its trials. The winner is still that of the whole race."""

    samples_per_task: int
    final_winner: int | None

    @property
    def winner(self) -> int | None:
        return self.final_winner


def first_round(results: Results) -> FirstRound | None:
    """None unless more trials have run on a short stream than on the whole one."""
    lengths = Counter(length for trial in results.trials.values() for length in trial.short_runs)
    if not lengths or lengths[length := min(lengths)] <= len(results.complete):
        return None

    def as_trial(trial: TrialRecord) -> TrialRecord:
        if run := trial.short_runs.get(length):
            return trial.changed(state="complete", measurements=run.measurements, runs=[])
        return trial

    return FirstRound(
        directory=results.directory,
        manifest=results.manifest,
        spec=results.spec,
        trials={n: as_trial(t) for n, t in results.trials.items() if length in t.short_runs or t.error},
        samples_per_task=length,
        final_winner=results.winner,
    )
