"""Which Searcher a spec asks for."""

from sweep.results.history import History
from sweep.search.full_runs import FullRuns
from sweep.search.lengths import StreamLengths
from sweep.search.race import Race
from sweep.search.trials import TrialSearcher


def searcher_for(history: History, lengths: StreamLengths) -> TrialSearcher:
    return Race(history, lengths) if history.spec.search.pruner == "race" else FullRuns(history, lengths)
