"""A sweep's verdict: that of `confirm` if it has run, and otherwise that of the search."""

from sweep.results.comparison import Verdict
from sweep.results.confirm_verdict import confirm_verdict
from sweep.results.confirmed import confirmed_trials
from sweep.results.outcomes import Confirmation, Status, status_with
from sweep.results.search_verdict import search_verdict
from sweep.results.sweep_results import Results
from sweep.results.sweep_tables import fresh_seed_tables


def verdict_of(results: Results) -> Verdict:
    if results.confirmation:
        return confirm_verdict(results.confirmation, results.directory.command("confirm"))
    return search_verdict(results)


def in_brief(results: Results) -> list[str]:
    """The lines that a summary begins with. After `confirm`, the search's own choice follows its verdict."""
    search = search_verdict(results, "Best in the search").lines if results.confirmation else []
    return [*verdict_of(results).lines, *search[:2]]


def status_of(results: Results) -> Status:
    return status_with(results, confirmation_of(results))


def confirmation_of(results: Results) -> Confirmation | None:
    if (record := results.confirmation) is None:
        return None
    seeds, trials = [run.seed for run in record.contenders[0].runs], confirmed_trials(record)
    verdict = verdict_of(results)
    found = Confirmation(winner=record.winner, seeds=seeds, trials=trials, verdict=verdict.reasons)
    found._summary = verdict.lines  # noqa: SLF001 - hidden only from the public API
    found._tables = list(fresh_seed_tables(record, trials))  # noqa: SLF001
    return found
