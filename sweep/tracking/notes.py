"""What the UI says in words: the names of runs, and the parent's description."""

from collections import Counter

from sweep.confirmation.estimates import interval, summarise
from sweep.display.figures import counted, percent, value
from sweep.outcomes import Confirmation
from sweep.results import Results
from sweep.store.records import SeedRecord, TrialRecord


def sweep_name(results: Results) -> str:
    if results.winner is None:
        return "sweep"
    verb = "is confirmed" if results.confirmation else "leads"
    return f"sweep: trial {results.winner} {verb}"


def trial_name(results: Results, trial: TrialRecord) -> str:
    """Short enough for a legend. Parameters and figures have columns of their own."""
    if results.confirmation and trial.number == results.winner:
        standing = "confirmed"
    elif trial.number == results.standings.best:
        standing = "best on one seed" if results.confirmation else "best"
    elif trial.state == "complete":
        standing = "eligible" if trial.number in results.standings.eligible else "below guard"
    elif trial.state == "pruned":
        standing = f"pruned at task {len(trial.measurements.validation)}"
    else:
        standing = trial.state
    return f"trial {trial.number} ({'start, ' if trial.number == 0 else ''}{standing})"


def seed_run_name(run: SeedRecord) -> str:
    return f"confirm trial {run.trial}, seed {run.seed}"


def sweep_description(results: Results) -> str:
    """Markdown, with the verdict first."""
    paragraphs = []
    if results.confirmation:
        confirmation = summarise(results.confirmation)
        paragraphs += [f"**{confirmation.verdict}**", _test_figures(confirmation)]
    elif results.winner is None:
        paragraphs.append(f"**{results.why_no_winner()}**")
    else:
        scores = results.trials[results.winner].scores
        paragraphs.append(
            f"**Trial {results.winner} leads, with "
            f"{percent(scores.average_accuracy)}% accuracy and {percent(scores.average_forgetting)} points "
            "of forgetting on validation.** That is one seed: `instaparam confirm` tells whether it holds."
        )
    if results.winner is not None:
        params = results.trials[results.winner].params
        searched = results.spec.search_space.point(params.get)
        paragraphs.append(", ".join(f"`{name}={value(setting)}`" for name, setting in searched.items()))
    paragraphs += [_tally(results), results.guard_warning() or ""]
    if not results.live:
        paragraphs.append("Under Artifacts are report.html, and winner.yaml for `instaparam train`.")
    return "\n\n".join(filter(None, paragraphs))


def _test_figures(confirmation: Confirmation) -> str:
    test = confirmation.trials[0].test
    if confirmation.winner is None or test is None:
        return ""
    return (
        f"On test data it has {interval(test.average_accuracy)}% accuracy and "
        f"{interval(test.average_forgetting)} points of forgetting (means, with 95% intervals)."
    )


def _tally(results: Results) -> str:
    states = Counter(trial.state for trial in results.trials.values())
    tally = counted(len(results.trials), "trial")
    if states:
        tally += ": " + ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    if (least := results.standings.least_accuracy) is None:
        return f"{tally}."
    return f"{tally}. Eligible, with at least {percent(least)}% accuracy: {len(results.standings.eligible)}."
