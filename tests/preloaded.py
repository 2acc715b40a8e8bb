"""What the server behind tests/forks.py does once, and each command in a new Python would do for itself."""

# ruff: noqa: F401
import gc

import sklearn.datasets

import sweep.cli
import sweep.commands.compare
import sweep.commands.confirm
import sweep.commands.dry_run
import sweep.commands.search
import sweep.reports.page
import sweep.tracking.server
from sweep.tracking import database

database._empty()
gc.freeze()
