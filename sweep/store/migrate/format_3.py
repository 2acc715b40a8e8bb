"""Finds the runs of release 0.3 (cb882eb) that this one would train or score otherwise.

CHANGELOG.md says how, under 0.4.0. Such runs keep their names, so the manifest's `revision` gives new runs
other ones.
"""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile, ZipFile

from instaparam_core.errors import InputError
from sweep.store.directory import Contents, SweepDirectory
from sweep.store.migrate.unrepeatable import FORMAT_2, RELEASE_0_3, marked_label, with_marks
from sweep.store.records import RunRecord

if TYPE_CHECKING:
    from instaparam_core.data.dataset import Dataset

_DIVERGED = re.compile(r"the loss became |the (loss is|predictions are) not finite|\S+ wrote NaN in row")


def is_up_to_date(directory: SweepDirectory) -> bool:
    """Whether each of its runs is either as this release would train it, or marked."""
    return directory.read_manifest().revision is not None


def revised(directory: SweepDirectory, contents: Contents, dataset: "Dataset | None") -> Contents:
    if contents.manifest.revision is not None:
        return contents
    own = contents.manifest.data_fingerprint
    if dataset is not None and dataset.fingerprint() != own:
        dataset = None
    had_features = not dataset.has_images if dataset else _has_features(directory)

    def is_trained_otherwise(run: RunRecord) -> bool:
        config = run.config
        data = dataset if config.data_fingerprint == own else None
        if not contents.spec.method.reads_our_stream:  # only what its command was told can have changed
            renumbered = data and data.class_labels != tuple(map(str, range(len(data.class_names))))
            return bool(renumbered) and "{class_order}" in config.method
        is_on_an_old_torch = re.match(r"2\.(9|1[0-3])\.", run.versions.get("torch", ""))
        return bool(
            (config.data.get("blur") and config.protocol.get("setting") == "class_incremental")
            or (had_features and config.data_fingerprint == own)  # they were rescaled
            or (data and data.normalisation)  # the images were normalised twice
            or (config.method == "mir" and run.params.get("precision") == "bfloat16" and is_on_an_old_torch)
        )

    contents = _with_its_own_marks(directory, contents)
    names = {name for name, run in contents.runs.items() if is_trained_otherwise(run)}
    contents = with_marks(contents, names, RELEASE_0_3, keep_ranked=True)
    has_marks = any(run.config.code.endswith(marked_label("", RELEASE_0_3)) for run in contents.runs.values())
    return replace(
        contents,
        manifest=contents.manifest.changed(revision=int(has_marks)),
        runs={name: _with_divergence_noted(run) for name, run in contents.runs.items()},
    )


def _with_its_own_marks(directory: SweepDirectory, contents: Contents) -> Contents:
    """When release 0.3 upgraded a directory of format 2, it marked runs by two fields of its own."""

    def stored(file: Path) -> dict[str, Any]:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}

    configs = {name: stored(directory.run_file(name)).get("config", {}) for name in contents.runs}
    names = {name for name, config in configs.items() if config.get("superseded")}
    are_ranked = bool(names and stored(directory.code_file).get("superseded_runs_count"))
    return with_marks(contents, names, FORMAT_2, keep_ranked=are_ranked)


def _with_divergence_noted(run: RunRecord) -> RunRecord:
    return run.changed(diverged=True) if run.state == "failed" and _DIVERGED.match(run.error or "") else run


def write_revised(directory: SweepDirectory, dataset: "Dataset") -> None:
    """For a directory of format 3. In this order, it gives the same if it is killed and done again."""
    if is_up_to_date(directory):
        return
    before = directory.read()
    after = revised(directory, before, dataset)
    if after.code != before.code:
        directory.write_code(after.code)
    for name, run in after.runs.items():
        if run != before.runs[name]:
            directory.write_run(run)
    directory.write_manifest(after.manifest)


def as_swept(dataset: "Dataset", fingerprint: str) -> "Dataset":
    """The data as the sweep with that fingerprint has read it.

    Earlier releases knew no groups, made floats of whole numbers, and took a sequence for a grey image.
    """
    from instaparam_core.data.sources.pixels import as_images  # here, so that `status` starts without numpy

    if (dataset.has_images and dataset.g_train is None) or dataset.fingerprint() == fingerprint:
        return dataset
    x, kind = {"train": dataset.x_train, "test": dataset.x_test}, dataset.kind
    if dataset.x_train.ndim == 2:
        x, kind = {split: rows.astype("float32") for split, rows in x.items()}, "features"
    elif dataset.x_train.ndim == 3:
        with suppress(InputError):
            x |= as_images({split: rows for split, rows in x.items() if len(rows)})
            kind = "images"
    earlier = replace(dataset, x_train=x["train"], x_test=x["test"], kind=kind, g_train=None)
    return earlier if earlier.fingerprint() == fingerprint else dataset


def _has_features(directory: SweepDirectory) -> bool:
    """By the header of its first samples, which is read without numpy so that `status` starts quickly."""
    with suppress(OSError, BadZipFile, KeyError), ZipFile(directory.samples_file) as samples:
        return bool(re.search(rb"'shape': \(\d+, \d+\)", samples.open("arr_0.npy").readline()))
    return False
