"""What the UI says in words: the names of runs, and the parent's description."""

from sweep.display.tables import tally
from sweep.messages import listed, value
from sweep.results import Results, confirmation_of, confirmed_quantities, interval, verdict_of
from sweep.results.trials import TrialResult
from sweep.results.wording import over_seeds


def sweep_name(results: Results) -> str:
    if results.winner is None:
        return "sweep"
    return f"sweep: trial {results.winner} {verdict_of(results).gist if results.confirmation else 'leads'}"


def trial_name(results: Results, trial: TrialResult) -> str:
    """It says what the trial's figures are, since the UI shows the name beside each of them.

    A verdict from test data is left to the parent, or it would stand beside validation scores.
    """
    if trial.number in results.outdated:
        standing = "earlier code"
    elif trial.number == results.winner:
        standing = "winner" if results.confirmation else "leads"
    elif trial.number == results.standings.best:
        standing = "led the search"
    elif trial.number in results.tied:
        standing = "tie"
    elif trial.state == "complete" and trial.number not in results.standings.finalists:
        standing = "complete"
    elif trial.state == "complete":
        standing = "eligible" if trial.number in results.standings.eligible else "below threshold"
    elif trial.state == "pruned" and not trial.measurements.validation:
        standing = f"pruned at {trial.runs[-1].label}"
    elif trial.state == "pruned":
        standing = f"pruned at task {len(trial.measurements.validation)}"
    else:
        standing = trial.state
    name = f"trial {trial.number} ({'start, ' if trial.number == 0 else ''}{standing})"
    if (seeds := results.seeds(trial.number)) > 1:
        return f"{name}: validation, {over_seeds(seeds)}; curves of seed {results.spec.seed}"
    return f"{name}: validation, one seed" if trial.measurements.validation else name


def sweep_description(results: Results) -> str:
    """Markdown, with the verdict first."""
    found, confirmation = verdict_of(results), confirmation_of(results)
    paragraphs = [f"**{found.headline}.** {found.reasons}"]
    tested = confirmation and confirmation.winner is not None and confirmation.trials[0].test
    if results.confirmation and tested:
        shown = [quantity for quantity in confirmed_quantities(results.confirmation) if quantity.of(tested)]
        scores = listed([f"{q.label} {interval(q, q.of(tested), unit=True)}" for q in shown])
        seeds = len(results.confirmation.contenders[0].runs)
        paragraphs.append(f"On test data, as means of {seeds} fresh seeds with 95% intervals: {scores}.")
    if results.winner is not None:
        params = results.trials[results.winner].params
        searched = results.spec.search_space.point(params.get)
        paragraphs.append(", ".join(f"`{name}={value(setting)}`" for name, setting in searched.items()))
    paragraphs += [f"{tally(results)}.", results.threshold_warning() or ""]
    paragraphs += [f"Note: {note}" for note in [results.confirmation_note()] if note]
    if not results.live:
        paragraphs.append("Under Artifacts are report.html, and winner.yaml for `instaparam train`.")
    return "\n\n".join(filter(None, paragraphs))
