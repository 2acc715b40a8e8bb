"""What a reader must know about a sweep before quoting its scores."""

from collections.abc import Iterator

from sweep.messages import counted
from sweep.reports.wording import confirmed_spec, setting, stream_settings
from sweep.results import Results


def caveats(results: Results) -> Iterator[str]:
    if results.unfinished:
        yield (
            f"The sweep is {'still running' if results.live else 'interrupted'}, with "
            f"{counted(results.unfinished, 'trial')} unfinished. Its scores may change."
        )
    if failed := results.states["failed"]:
        yield f"{failed:,} of {counted(len(results.trials), 'trial')} failed. See Trials for why."
    if results.task_count < results.spec.data.tasks:
        yield (
            f"The sweep saw only the first {results.task_count} of {results.spec.data.tasks} tasks "
            "(protocol.tune_tasks), and its scores are of those. `confirm` runs the whole stream."
        )
    if results.confirmation is None:
        if warning := results.threshold_warning():
            yield warning
        return

    best = results.standings.best
    ran = [contender.trial for contender in results.confirmation.contenders]
    if best not in (None, results.confirmation.sweep_best, *ran):
        yield f"Trial {best} has taken the lead since `confirm` ran without it. Run `confirm` again."
    searched, confirmed = stream_settings(results.spec), stream_settings(confirmed_spec(results.confirmation))
    changes = [
        f"{key} {setting(confirmed[key])} in place of {setting(searched[key])}"
        for key in searched
        if searched[key] != confirmed[key] and key != "protocol.tune_tasks"
    ]
    if changes:
        yield f"`confirm` ran under other conditions than the sweep: {'; '.join(changes)}."
