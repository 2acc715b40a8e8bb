"""The only code that knows earlier releases. Readers get what those stored as if this one had, in memory.

A writer first calls `upgrade`. The modules `format_N*` take what format N stored one step further. Format 3
is today's, so its step covers what has changed since release 0.3 within that format.
"""

from typing import TYPE_CHECKING

from sweep.store.directory import Contents, SweepDirectory
from sweep.store.migrate.format_2 import comparison_record_of, in_format_3, stored_state, upgrade_format
from sweep.store.migrate.format_2_specs import is_old, open_spec
from sweep.store.migrate.format_2_weights import upgraded_weights, with_its_resizing
from sweep.store.migrate.format_3 import as_swept, is_up_to_date, revised, write_revised
from sweep.store.migrate.format_3_metrics import with_later_metrics
from sweep.store.migrate.format_3_scripts import with_newer_settings_as_edited

if TYPE_CHECKING:
    from instaparam_core.data.dataset import Dataset


def contents_of(directory: SweepDirectory, dataset: "Dataset | None" = None) -> Contents:
    """A sweep's records, of any release. Only with its `dataset` are all its unrepeatable runs known."""
    contents = revised(directory, in_format_3(directory, dataset), dataset)
    return with_newer_settings_as_edited(with_later_metrics(contents))


def upgrade(directory: SweepDirectory, dataset: "Dataset") -> None:
    """Makes a directory fit to get further runs. Its lock must be held."""
    upgrade_format(directory, dataset)
    write_revised(directory, dataset)
