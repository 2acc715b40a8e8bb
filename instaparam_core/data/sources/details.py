"""All of a `Dataset` but its inputs, as plain arrays, with what takes a pass over the inputs to work out."""

import json
from typing import Any

import numpy as np

from instaparam_core.data.dataset import Dataset
from instaparam_core.data.normalisation import Normalisation
from instaparam_core.data.sources.cache import Cached, Details

_ARRAYS = ("y_train", "y_test", "t_train", "t_test", "g_train", "train_digests", "test_digests")
_VALUES = ("class_names", "kind", "written_labels", "own_validation", "columns", "normalisation")
_COMPUTED = ("train_digests", "test_digests", "train_fingerprint", "test_fingerprint")
"""Cached properties."""


def details_of(dataset: Dataset) -> Details:
    arrays = {name: array for name in _ARRAYS if (array := getattr(dataset, name)) is not None}
    values = {name: getattr(dataset, name) for name in (*_VALUES, *_COMPUTED) if name not in arrays}
    return arrays | {"values": np.array(json.dumps(values))}


def dataset_with(inputs: Cached, details: Details) -> Dataset:
    """`inputs` has those of the training data, and then those of the test data."""
    fields = {name: _frozen(value) for name, value in json.loads(str(details["values"])).items()}
    fields |= {name: details[name] for name in _ARRAYS if name in details}
    if fields["normalisation"]:
        fields["normalisation"] = Normalisation(*fields["normalisation"])
    computed = {name: fields.pop(name) for name in _COMPUTED}
    x, count = inputs.images, len(fields["y_train"])
    dataset = Dataset(x_train=x[:count], x_test=x[count:], file=inputs.file, **fields)
    vars(dataset).update(computed)
    return dataset


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
