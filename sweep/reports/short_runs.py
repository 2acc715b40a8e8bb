"""A race as its first rung saw it. Only by their short runs can all its trials be compared."""

from dataclasses import dataclass, replace

from sweep.results import Results


@dataclass(frozen=True, kw_only=True)
class ShortRuns(Results):
    """The sweep as if its short runs were its trials. The winner is still that of the whole race."""

    samples_per_task: int | None
    final_winner: int | None

    @property
    def winner(self) -> int | None:
        return self.final_winner


def short_runs(results: Results) -> ShortRuns | None:
    """None unless more trials have a short run than a full one."""
    current = {number: trial for number, trial in results.trials.items() if number not in results.outdated}
    runs = {number: run for number, trial in current.items() if (run := trial.short_run)}
    if len(runs) <= len(results.complete):
        return None
    trials = {number: trial for number, trial in results.trials.items() if trial.state == "failed"}
    for number, run in runs.items():
        as_if_full = run.changed(config=run.config.changed(short=False))
        trials[number] = replace(results.trials[number], runs=(as_if_full,))
    return ShortRuns(
        directory=results.directory,
        manifest=results.manifest,
        spec=results.spec,
        trials=dict(sorted(trials.items())),
        samples_per_task=next(iter(runs.values())).short_length,
        final_winner=results.winner,
    )
