"""Sweeps that were never run, with whatever metrics a test needs."""

import base64
import io
import random
import re
from contextlib import contextmanager
from dataclasses import replace
from html import unescape
from unittest import mock

from PIL import Image

from instaparam_core.metrics import score
from sweep.results import Results
from sweep.spec import Spec
from sweep.store.directory import SweepDirectory
from sweep.store.records import ConfirmationRecord, Contender, Manifest, SeedResult
from tests.sweeps.records import run_record, trial_of

UNIT = {"low": 0.1, "high": 0.9}


def matrix(accuracy, forgetting):
    """Two tasks with just those averages."""
    return [[accuracy + forgetting], [accuracy, accuracy]]


def trial(accuracy=0.8, forgetting=0.0, *, state="complete", error=None, measured=None, **params):
    rows = {"complete": matrix(accuracy, forgetting), "pruned": [[accuracy]]}.get(state, [])
    return trial_of(run_record(rows, params, state=state, error=error, measured=measured))


def results(
    *trials, images=10_000, folder="sweeps/made", fingerprint="f00d", classes=(["a", "b"], ["c", "d"]), **spec
):
    """The trials are numbered in order. `spec` replaces top-level keys."""
    return Results(
        directory=SweepDirectory(folder),
        manifest=Manifest(
            id="made-up",
            created_at=0,
            data_fingerprint=fingerprint,
            task_classes=classes,
            validation_images=[images] * len(classes),
        ),
        spec=Spec.model_validate(
            {"name": "made", "data": {"source": "digits", "tasks": 2}, "method": "mine:Mine"}
            | spec
            | {"search": {"trials": 30} | spec.get("search", {})}
        ),
        trials={
            number: replace(made, record=made.record.changed(number=number))
            for number, made in enumerate(trials)
        },
    )


def random_search(count, outcome, names="xyz"):
    """Each name is drawn from UNIT, and `outcome` gives a trial's accuracy and forgetting from them."""
    draw = random.Random(0).uniform
    points = [{name: draw(*UNIT.values()) for name in names} for _ in range(count)]
    return results(*(trial(*outcome(**point), **point) for point in points), space=dict.fromkeys(names, UNIT))


def confirmed(sweep, by_trial, *, tested=True, images=10**15, **spec):
    """`by_trial` holds each seed's test scores, or None for a failure. The first trial is the winner.

    Validation accuracy is 5 points above test accuracy, so that a test can tell the two apart. Each task has
    so many test `images`: by default, too many for their sampling to show.
    """

    def run(seed, metrics):
        return SeedResult(
            name=f"seed-{seed}",
            seed=seed,
            class_order_seed=None,
            validation=metrics and score(matrix(metrics[0] + 0.05, metrics[1])),
            test=score(matrix(*metrics)) if metrics and tested else None,
            error=None if metrics else "it diverged",
            cpu_seconds=1,
        )

    record = ConfirmationRecord(
        winner=next(iter(by_trial)),
        contenders=[
            Contender(
                trial=number,
                params=sweep.trials[number].params,
                runs=[run(*seed) for seed in enumerate(seeds, start=1)],
                test_images=[images] * 2,
            )
            for number, seeds in by_trial.items()
        ],
        spec=sweep.spec.model_dump(mode="json") | spec,
        sweep_best=sweep.standings.best,
        test_fingerprint="beef" if tested else None,
    )
    return replace(sweep, confirmation=record)


@contextmanager
def undrawn():
    """For tests of a report's words. Its figures are built but not rendered, which takes most of the time."""
    with mock.patch("matplotlib.figure.Figure.savefig"), mock.patch("sweep.reports.images.fit_fonts"):
        yield


def words(html):
    """A page's text, with single spaces."""
    return " ".join(
        unescape(
            re.sub(r"<style>.*?</style>|<[^>]*>", " ", html.replace("<wbr>", ""), flags=re.DOTALL)
        ).split()
    )


def decoded(picture):
    return Image.open(io.BytesIO(base64.b64decode(picture.source.partition(",")[2])))
