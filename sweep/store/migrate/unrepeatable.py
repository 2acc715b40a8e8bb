"""Marks the stored runs that this release would train otherwise.

To the rest of the code, such a run is one that ran other code: it gets a label that no new run has. It keeps
its name and its scores. It also keeps its rank, until a launch adds runs beside it.
"""

from collections.abc import Collection
from dataclasses import replace

from sweep.store.directory import Contents
from sweep.store.records import RunRecord

FORMAT_2, RELEASE_0_3 = "format 2", "release 0.3"
"""What trained a run. The marks differ, so that a run which has lost its rank never gets it back."""
_REASON = "this release trains otherwise than the one that began the sweep (see CHANGELOG.md)"


def marked_label(label: str, trained_by: str) -> str:
    return f"{label} under {trained_by}"


def with_marks(contents: Contents, names: Collection[str], trained_by: str, *, keep_ranked: bool) -> Contents:
    """A run that has a mark keeps that one, so this can be done again after a kill."""

    def marked(run: RunRecord) -> RunRecord:
        config = run.config.changed(code=marked_label(run.config.code, trained_by))
        return run.changed(config=config, unrepeatable=_REASON)

    if not (runs := [run for name, run in contents.runs.items() if name in names and not run.unrepeatable]):
        return contents
    code = contents.code
    labels = {run.config.code for run in runs}.intersection(code.labels) if keep_ranked else set()
    ranked = sorted({*code.still_ranked, *(marked_label(label, trained_by) for label in labels)})
    return replace(
        contents,
        runs=contents.runs | {run.name: marked(run) for run in runs},
        code=code.model_copy(update={"still_ranked": ranked}),
    )
