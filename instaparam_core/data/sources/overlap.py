"""Refuses held-out data that is also in another split."""

import numpy as np

from instaparam_core.data.dataset import Dataset, Digests, Labels
from instaparam_core.data.sources.checks import WITHOUT_OWN_VALIDATION, listing, note
from instaparam_core.errors import InputError

# Public data sets have a few examples in both splits, and their official test sets must stay as they are.
_TOLERATED_SHARE = 0.02


def require_separate_splits(dataset: Dataset) -> None:
    """No split is changed: dropping training examples would let the test data shape the training data."""
    train, validation = np.split(dataset.train_digests, [dataset.training_rows])
    digests = {"training": train, "validation": validation, "test": dataset.test_digests}
    labels = {"validation": dataset.y_train[dataset.training_rows :], "test": dataset.y_test}
    for split, other in (("test", "training"), ("validation", "training"), ("test", "validation")):
        _require_unseen(digests, split, other, labels[split], dataset)


def _require_unseen(
    digests: dict[str, Digests], split: str, other: str, labels: Labels, dataset: Dataset
) -> None:
    class_names, noun = dataset.class_names, dataset.noun
    seen = np.isin(digests[split], digests[other])
    if not seen.any():
        return
    repeated, total = (np.bincount(y, minlength=len(class_names)) for y in (labels[seen], labels))
    found = f"data: {seen.sum():,} of the {len(seen):,} {split} {noun}s are also {other} {noun}s"
    if seen.mean() > _TOLERATED_SHARE or (repeated > np.maximum(total / 2, 1)).any():
        names = (class_names[c] for c in np.argsort(-repeated, kind="stable") if repeated[c])
        way_out = f" {WITHOUT_OWN_VALIDATION}" if "validation" in (split, other) else ""
        raise InputError(
            f"{found} (of class {listing(names)}), so {split} accuracy would be too high. Give separate "
            f"splits, or remove the copies from the {other} data. "
            f"Split before you repeat any {noun}.{way_out}"
        )
    note(f"{found}, which can raise {split} accuracy by up to {100 * seen.mean():.2g} points.")
