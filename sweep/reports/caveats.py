"""What a reader must know about a sweep before quoting its figures."""

from collections import Counter
from collections.abc import Iterator

from sweep.display.figures import counted
from sweep.reports.conditions import confirmed_spec, stream_settings
from sweep.reports.wording import setting
from sweep.results import Results


def caveats(results: Results) -> Iterator[str]:
    states = Counter(trial.state for trial in results.trials.values())
    if unfinished := states["running"] + states["waiting"]:
        yield (
            f"The sweep is {'still running' if results.live else 'interrupted'}, with "
            f"{counted(unfinished, 'trial')} unfinished. Its figures may change."
        )
    if states["failed"]:
        yield f"{states['failed']:,} of {counted(len(results.trials), 'trial')} failed. See Trials for why."
    if results.task_count < results.spec.data.tasks:
        yield (
            f"The sweep saw only the first {results.task_count} of {results.spec.data.tasks} tasks "
            "(protocol.tune_tasks), and its figures are of those. `confirm` runs the whole stream."
        )
    if results.confirmation is None:
        if warning := results.guard_warning():
            yield warning
        return

    best = results.standings.best
    if best not in (
        None,
        results.confirmation.sweep_best,
        *(c.trial for c in results.confirmation.contenders),
    ):
        yield f"Trial {best} has taken the lead since `confirm` ran without it. Run `confirm` again."
    searched, confirmed = stream_settings(results.spec), stream_settings(confirmed_spec(results.confirmation))
    changes = [
        f"{key} {setting(confirmed[key])} in place of {setting(searched[key])}"
        for key in searched
        if searched[key] != confirmed[key] and key != "protocol.tune_tasks"
    ]
    if changes:
        yield f"`confirm` ran under other conditions than the sweep: {'; '.join(changes)}."
