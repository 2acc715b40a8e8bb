"""What the UI says in words: the names of runs, and the parent's description."""

from sweep.messages import listed, value
from sweep.results import Results, confirmation_of, confirmed_quantities, interval, verdict_of
from sweep.results.explanations import (
    how_it_was_chosen,
    negative_forgetting,
    shared_costs,
    standing,
    tally,
    two_accuracies,
    unchecked_split,
)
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
    start = "start, " if trial.number == results.start else ""
    name = f"trial {trial.number} ({start}{standing(results, trial)})"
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
        paragraphs += [*two_accuracies(shown), *negative_forgetting([tested])]
    if results.winner is not None:
        params = results.trials[results.winner].params
        searched = results.spec.search_space.point(params.get)
        paragraphs.append(", ".join(f"`{name}={value(chosen)}`" for name, chosen in searched.items()))
    paragraphs += [" ".join([f"{results.spec.name}: {tally(results)}.", *how_it_was_chosen(results)])]
    paragraphs += [*unchecked_split(results.spec), *shared_costs([results])]
    notes = (results.threshold_warning(), results.confirmation_note())
    paragraphs += [f"Note: {note}" for note in notes if note]
    if not results.live:
        paragraphs.append("Under Artifacts are report.html, and winner.yaml for `instaparam train`.")
    return "\n\n".join(filter(None, paragraphs))
