"""The spec: one YAML format for sweeps and single runs. docs/spec.md describes it.

Importing this package is cheap. torch comes in only when a method's parameters are looked up.
"""

from sweep.spec.loading import load_spec, read_stored_spec
from sweep.spec.model import Objective, Resources, Search, Spec
from sweep.spec.parameters import trial_params
from sweep.spec.schema import json_schema
from sweep.spec.writing import dump_spec, spec_document

__all__ = [
    "Objective",
    "Resources",
    "Search",
    "Spec",
    "dump_spec",
    "json_schema",
    "load_spec",
    "read_stored_spec",
    "spec_document",
    "trial_params",
]
