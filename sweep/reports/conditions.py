"""The conditions under which figures were measured."""

from typing import Any

from sweep.spec import Spec
from sweep.store.records import ConfirmationRecord

# The fingerprint stands for the first three, and extra evaluations do not change what is learned.
_WITHOUT_EFFECT = {"source", "path", "image_size", "evaluate_every"}


def stream_settings(spec: Spec) -> dict[str, Any]:
    """The keys of `data` and `protocol` that bear on a run's figures."""
    return {
        f"{name}.{key}": value
        for name, section in (("data", spec.data), ("protocol", spec.protocol))
        for key, value in section
        if key not in _WITHOUT_EFFECT
    }


def confirmed_spec(confirmation: ConfirmationRecord) -> Spec:
    return Spec.model_validate(confirmation.spec)
