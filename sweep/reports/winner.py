"""The winning trial in full: its matrices, and the paper's three pictures."""

from statistics import fmean
from zipfile import BadZipFile

from instaparam_core.metrics import Matrix
from sweep.reports import images, pictures
from sweep.reports.groups import Group, similar_groups
from sweep.reports.images import Picture
from sweep.results import Results
from sweep.store.directory import read_arrays
from sweep.store.records import SeedResult, TrialRecord

_SHOWN = 10  # images of each group


class Winner:
    """Without a winner, it stands for the trial that is first in rank."""

    def __init__(self, results: Results, number: int) -> None:
        self.trial = trial = results.trials[number]
        contenders = results.confirmation.contenders if results.confirmation else []
        seeds = next((contender.runs for contender in contenders if contender.trial == number), [])
        test, routes = _mean_test_matrix(seeds), trial.measurements.routes
        self.matrix = images.of_figure(pictures.accuracy_matrix(trial.measurements.validation, "Validation"))
        self.test_matrix = images.of_figure(pictures.accuracy_matrix(test, "Test")) if test else None
        # The curve is the trial's own, unless only `confirm` was run with `evaluate_every`.
        fresh = [results.seed_runs[s.name] for s in seeds if s.validation and s.name in results.seed_runs]
        self.curve_run = next((run for run in (trial, *fresh) if run.measurements.curve), trial)
        self.curve = images.of_figure(pictures.accuracy_during_training(self.curve_run.measurements))
        self.architectures = images.of_figure(pictures.architectures(routes)) if routes else None
        self.groups = _groups(results, trial) if routes else []


def _mean_test_matrix(seeds: list[SeedResult]) -> Matrix:
    matrices = [seed.test.accuracy_matrix for seed in seeds if seed.test]
    if len(matrices) < len(seeds):
        return []
    return [[fmean(cells) for cells in zip(*rows, strict=True)] for rows in zip(*matrices, strict=True)]


def _groups(results: Results, trial: TrialRecord) -> list[list[tuple[Group, Picture, list[Picture]]]]:
    """For each task, its groups with their architecture and some of their images."""
    try:
        samples = images.viewable(read_arrays(results.directory.samples_file))
    except (OSError, EOFError, ValueError, BadZipFile):  # the rest of the report is worth having without them
        return []
    return [
        [
            (g, images.of_architecture(g.architecture), [*map(images.of_sample, pixels[g.members[:_SHOWN]])])
            for g in similar_groups(routes.architectures)
        ]
        for routes, pixels in zip(trial.measurements.routes, samples, strict=True)
    ]
