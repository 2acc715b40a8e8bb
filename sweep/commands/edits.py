"""What a launch does about code that was edited since the last one."""

from dataclasses import replace

from instaparam_core.errors import InputError
from sweep.commands.launch import Launch
from sweep.messages import counted
from sweep.results import Results
from sweep.search.choice import searcher_for
from sweep.search.lengths import StreamLengths
from sweep.spec import Spec
from sweep.store.code_record import CodeRecord
from sweep.user_code.code import Code
from sweep.user_code.edits import (
    SAME_CODE,
    changed_libraries,
    edited_files,
    have_changed,
    record_after,
)


def edits_since(stored: Results, code: Code) -> list[str]:
    """The files and libraries that have changed since the sweep's last launch."""
    return [*edited_files(stored.code, stored.runs, code), *changed_libraries(stored.code, stored.runs, code)]


def require_same_surroundings(stored: Results, code: Code, launch: Launch) -> None:
    """Refuses a change that a user may not know to matter: of a library, or only in a script's folder.

    An edit of the code itself is deliberate, so that only sets the earlier trials aside.
    """
    changed = changed_libraries(stored.code, stored.runs, code)
    edited = edited_files(stored.code, stored.runs, code)
    if code.nearby.issuperset(edited) and any(run.state == "complete" for run in stored.runs):
        changed += edited
    if changed and not launch.same_code:
        raise InputError(
            f"{have_changed(changed)} since the last launch, so new runs would be unlike those in "
            f"{stored.directory.as_given}. Undo that, or give --out a new folder. {SAME_CODE}"
        )


def launch_record(stored: Results | None, code: Code, launch: Launch) -> CodeRecord:
    """The record to store for a launch of `code`. `stored` is None for a new sweep."""
    before, runs = (stored.code, stored.runs) if stored else (CodeRecord(), [])
    return record_after(before, runs, code, same_code=launch.same_code)


def going_on(
    stored: Results, spec: Spec, code: Code, lengths: StreamLengths, launch: Launch
) -> tuple[Spec, CodeRecord]:
    """The spec and the record for resuming a sweep, which is refused if no trial would compete."""

    def wants_more_trials(results: Results) -> bool:
        return searcher_for(results := replace(results, spec=spec), lengths).wants_more_trials(results)

    require_same_surroundings(stored, code, launch)
    directory, edited = stored.directory, edits_since(stored, code)
    nothing_to_run = not (stored.unfinished or wants_more_trials(stored))
    if nothing_to_run and stored.code.still_ranked and not (edited or launch.same_code):
        return spec, stored.code
    record = launch_record(stored, code, launch)
    outdated = stored.with_code(record).outdated
    spec = spec.changed(search=spec.search.with_more_points(len(outdated)))  # a grid is run again, whole
    if not outdated or (outdated == stored.outdated and not edited):
        return spec, record

    by_the_user = edited and not launch.same_code
    other_cause = stored.unrepeatable or "the code was edited before the last launch"
    cause = f"{have_changed(edited)} since the last launch" if by_the_user else other_cause
    advice = f" {SAME_CODE}" if by_the_user else ""
    if len(outdated) == len(stored.trials) and not wants_more_trials(stored.with_code(record)):
        budget = spec.search.budget and max(spec.search.budget, stored.spec.search.size)
        more = f"--budget {2 * budget:g}" if budget else f"--trials {2 * len(outdated)}"
        raise InputError(
            f"{cause}, so none of the trials in {directory.as_given} ran the code as it is now. Give --out a "
            f"new folder, or add trials beside them with {more}.{advice}"
        )
    spent = f" What they cost still counts toward {spec.search.size_key}." * (spec.search.sampler != "grid")
    launch.view.warn(
        f"{cause}, so {counted(len(outdated), 'earlier trial')} will not compete.{advice}{spent}"
    )
    return spec, record
