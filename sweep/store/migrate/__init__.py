"""The only code that knows earlier releases. Readers get what those stored as if this one had, in memory.

A writer first calls `upgrade`.
"""

from typing import TYPE_CHECKING

from sweep.store.directory import Contents, SweepDirectory
from sweep.store.migrate.formats import (
    comparison_record_of,
    in_format_3,
    is_old,
    open_spec,
    stored_state,
    upgrade_format,
    upgraded_weights,
    with_old_flip,
)
from sweep.store.migrate.metrics import with_later_metrics
from sweep.store.migrate.training import as_swept, is_up_to_date, revised, write_revised

if TYPE_CHECKING:
    from instaparam_core.data.dataset import Dataset


def contents_of(directory: SweepDirectory, dataset: "Dataset | None" = None) -> Contents:
    """A sweep's records, of any release. Only with its `dataset` are all its superseded runs known."""
    return with_later_metrics(revised(directory, in_format_3(directory, dataset), dataset))


def upgrade(directory: SweepDirectory, dataset: "Dataset") -> None:
    """Makes a directory fit to get further runs. Its lock must be held."""
    upgrade_format(directory, dataset)
    write_revised(directory, dataset)
