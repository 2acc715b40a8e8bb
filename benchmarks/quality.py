"""The true quality of the trial that a search names, against the CPU time that it spent, on recorded runs."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from benchmarks.recorded.problems import LENGTHS, PROBLEMS, SEEDS, SET_ASIDE
from benchmarks.recorded.searchers import SEARCHERS
from benchmarks.recorded.table import Replay, Table

REPLAYS = 100
USUAL_TRIALS = 30
# Each reaches from below a third of the time of TPE's usual sweep to beyond that of the usual race.
TRIALS = dict.fromkeys(SEARCHERS, (5, 10, 15, 20, 30, 45)) | {
    "race": (8, 12, 15, 18, 20, 30, 45),
    "TPE with ASHA": (10, 20, 30, 45, 60, 90),
}
_COLOURS = ("#0072b2", "#98a2ad", "#d55e00", "#e69f00", "#009e73")

_table = cache(Table)


@dataclass(frozen=True)
class Curve:
    """Means over the replays, for each number of trials. Regret is in points."""

    trials: tuple[int, ...]
    seconds: np.ndarray
    regret: np.ndarray
    error: np.ndarray

    @property
    def usual_seconds(self) -> float:
        return float(self.seconds[self.trials.index(USUAL_TRIALS)])

    def at(self, seconds: float) -> str:
        """The regret and its standard error, between the two nearest numbers of trials."""
        regret, error = (
            np.interp(seconds, self.seconds, y, np.nan, np.nan) for y in (self.regret, self.error)
        )
        return f"{regret:.2f} ± {error:.2f}"


def _replayed(problem: str, searcher: str, number: int) -> list[tuple[float, float]]:
    return list(SEARCHERS[searcher](Replay(_table(problem), number), TRIALS[searcher]))


def _curve(pool: ProcessPoolExecutor, problem: str, searcher: str) -> Curve:
    seconds, regret = np.array(list(pool.map(partial(_replayed, problem, searcher), range(REPLAYS)))).T
    error = regret.std(axis=1, ddof=1) / np.sqrt(REPLAYS)
    return Curve(TRIALS[searcher], seconds.mean(axis=1), 100 * regret.mean(axis=1), 100 * error)


def _how_well_one_run_ranks(table: Table) -> Iterator[str]:
    """Spearman's correlation between one run's order, as a race ranks it, and that of the other seeds."""
    for length, images in enumerate(LENGTHS):
        correlations = []
        for seed in range(SEEDS):
            accuracy, forgetting = table.accuracy[:, length, seed], table.forgetting[:, length, seed]
            loss = forgetting + np.maximum(
                0, accuracy.max() - table.spec.objective.accuracy_within - accuracy
            )
            correlations.append(spearmanr(loss, table.losses(-1, set(range(SEEDS)) - {seed})).statistic)
        cost = table.seconds[:, length, :, -1].mean() / table.seconds[:, -1, :, -1].mean()
        yield f"{images} images: {np.mean(correlations):.2f} for {cost:.2f} of the time"


def _plot(curves: dict[str, dict[str, Curve]], file: Path) -> None:
    figure = Figure(figsize=(9, 6.4), dpi=110, layout="constrained")
    for axes, (problem, by_searcher) in zip(figure.subplots(2, 2).flat, curves.items(), strict=True):
        unit = by_searcher["TPE"].usual_seconds
        for (searcher, curve), colour in zip(by_searcher.items(), _COLOURS, strict=True):
            share, width = curve.seconds / unit, 2.4 if searcher == "race" else 1.2
            axes.plot(share, curve.regret, color=colour, lw=width, marker="o", ms=3, label=searcher)
            axes.fill_between(
                share, curve.regret - curve.error, curve.regret + curve.error, color=colour, alpha=0.15, lw=0
            )
        axes.axvline(1 / 3, color="black", lw=0.8, ls=":")
        axes.set(title=problem + " (set aside)" * (problem == SET_ASIDE), xlim=(0, 1.2), ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(f"CPU time, as a share of TPE's for {USUAL_TRIALS} trials", size=10)
    figure.supylabel("regret on unseen seeds (points)", size=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(file)


def measure(data: list[str], folder: Path) -> Iterator[str]:
    curves: dict[str, dict[str, Curve]] = {}
    with ProcessPoolExecutor() as pool:
        for problem in PROBLEMS:
            yield f"{problem}: ranks: {'; '.join(_how_well_one_run_ranks(_table(problem)))}"
            found = curves[problem] = {searcher: _curve(pool, problem, searcher) for searcher in SEARCHERS}
            whole = found["TPE"].usual_seconds
            yield f"{problem}: TPE has {found['TPE'].at(whole)} after {USUAL_TRIALS} trials, in {whole:.0f} s"
            for seconds in (whole / 3, found["race"].usual_seconds):
                regrets = ", ".join(f"{searcher} {curve.at(seconds)}" for searcher, curve in found.items())
                yield f"{problem}: at {seconds / whole:.2f} of that time: {regrets}"
    _plot(curves, folder / "search.png")
    yield f"the plot is {folder / 'search.png'}"
