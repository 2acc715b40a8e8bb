"""One trial in full: its matrices, and the paper's three pictures."""

from dataclasses import dataclass
from statistics import fmean
from zipfile import BadZipFile

from instaparam_core.metrics import Matrix
from sweep import pictures
from sweep.reports import images
from sweep.reports.curves import accuracy_during_training
from sweep.reports.groups import Group, similar_groups
from sweep.reports.images import Picture
from sweep.results import Results
from sweep.store.directory import read_arrays
from sweep.store.records import RunRecord, SeedResult, TrialRecord

_IMAGES_A_GROUP = 10


@dataclass(frozen=True)
class ShownGroup:
    group: Group
    architecture: Picture
    samples: list[Picture]


@dataclass(frozen=True, kw_only=True)
class Portrait:
    trial: TrialRecord
    matrix: Picture
    test_matrix: Picture | None
    """The mean over the seeds of `confirm`."""
    curve: Picture
    curve_run: RunRecord
    """The trial itself, unless only `confirm` was run with `evaluate_every`."""
    architectures: Picture | None
    groups: list[list[ShownGroup]]
    """For each task. Empty for a method that does not route, or without the sweep's sample images."""


def portrait(results: Results, number: int) -> Portrait:
    trial = results.trials[number]
    measured = trial.measurements
    contenders = results.confirmation.contenders if results.confirmation else []
    seeds = next((contender.runs for contender in contenders if contender.trial == number), [])
    runs = [
        trial,
        *(results.seed_runs[s.name] for s in seeds if s.validation and s.name in results.seed_runs),
    ]
    curve_run = next((run for run in runs if run.measurements.curve), trial)
    test = _mean_test_matrix(seeds)
    return Portrait(
        trial=trial,
        matrix=images.of_figure(pictures.accuracy_matrix(measured.validation, "Validation")),
        test_matrix=images.of_figure(pictures.accuracy_matrix(test, "Test")) if test else None,
        curve=images.of_figure(accuracy_during_training(curve_run.measurements)),
        curve_run=curve_run,
        architectures=images.of_figure(pictures.architectures(measured.routes)) if measured.routes else None,
        groups=_groups(results, trial) if measured.routes else [],
    )


def _mean_test_matrix(seeds: list[SeedResult]) -> Matrix:
    matrices = [seed.test.accuracy_matrix for seed in seeds if seed.test]
    if len(matrices) < len(seeds):
        return []
    return [[fmean(cells) for cells in zip(*rows, strict=True)] for rows in zip(*matrices, strict=True)]


def _groups(results: Results, trial: TrialRecord) -> list[list[ShownGroup]]:
    try:
        samples = images.viewable(read_arrays(results.directory.samples_file))
    except (OSError, EOFError, ValueError, BadZipFile):  # the rest of the report is worth having without them
        return []
    return [
        [
            ShownGroup(
                group,
                images.of_architecture(group.architecture),
                [images.of_sample(pixels[member]) for member in group.members[:_IMAGES_A_GROUP]],
            )
            for group in similar_groups(routes.architectures)
        ]
        for routes, pixels in zip(trial.measurements.routes, samples, strict=True)
    ]
