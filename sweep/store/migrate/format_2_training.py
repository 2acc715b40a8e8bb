"""Finds the runs of formats 1 and 2 that this release would train otherwise, beyond seed noise.

CHANGELOG.md says how, under 0.3.0.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from instaparam_core.config import DataConfig
from sweep.spec import RunSpec
from sweep.store.migrate.format_2_specs import has_two_rates

if TYPE_CHECKING:
    from instaparam_core.data.dataset import Dataset

_PRETRAINED_AS_NOW = ("instaparam", "slda", "finetune", "joint")


def is_trained_otherwise(run: RunSpec, old_params: Mapping[str, Any]) -> bool:
    return bool(
        (run.protocol.pretrain_epochs and run.method not in _PRETRAINED_AS_NOW)
        or (run.data.samples_per_task and run.params.get("ewc_lambda"))
        or str(run.params.get("backbone")).startswith("timm:")
        or has_two_rates(str(run.method), old_params)
    )


def is_split_otherwise(dataset: "Dataset", data: DataConfig) -> bool:
    """Both formats could put copies of one image on either side of the validation split. Says if they did."""
    import numpy as np  # here, so that `status` starts without it

    from instaparam_core.scenarios.splits import split_into_tasks

    all_distinct, whole = replace(dataset), data.changed(samples_per_task=None)
    vars(all_distinct)["train_digests"] = np.arange(len(dataset.y_train), dtype=np.uint64)
    now, then = (
        [(task.train.tolist(), task.validation.tolist()) for task in split_into_tasks(each, whole)]
        for each in (dataset, all_distinct)
    )
    return now != then
