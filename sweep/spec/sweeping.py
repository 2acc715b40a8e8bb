"""What a sweep asks of a spec, beyond what a single run does."""

from instaparam_core.methods.params import NetworkParams
from sweep.spec.document import SpecError
from sweep.spec.model import Spec
from sweep.spec.parameters import Parameters
from sweep.spec.validation import explaining


def check_sweep_settings(spec: Spec, *, has_space: bool) -> None:
    """Checks that trials can be scored, and that there is a space. It needs no method."""
    if spec.data.validation == 0:
        raise SpecError(("data", "validation"), "a sweep scores its trials on held-out images. Try 0.1.")
    tune_tasks, tasks = spec.protocol.tune_tasks, spec.data.tasks
    if tune_tasks is not None and tune_tasks > tasks:
        raise SpecError(
            ("protocol", "tune_tasks"), f"must be at most data.tasks ({tasks}), not {tune_tasks}."
        )
    needed = 3 if spec.protocol.pretrain_epochs else 2
    if (tune_tasks or tasks) < needed:
        reason = ", and the pre-trained task is not scored" if spec.protocol.pretrain_epochs else ""
        raise SpecError(
            ("protocol", "tune_tasks") if tune_tasks else ("data", "tasks"),
            f"a sweep needs at least {needed}: forgetting takes two scored tasks{reason}.",
        )
    if not has_space:
        raise SpecError(
            ("method",),
            "a method of your own has no default space. Add one, such as "
            "space: {lr: {low: 1e-4, high: 1e-1, log: true}}.",
        )


def fit_search(spec: Spec, parameters: Parameters) -> Spec:
    """Checks a resolved space against the protocol and the sampler, and sizes a grid search."""
    if issubclass(parameters.model, NetworkParams) and not spec.protocol.pretrain_epochs:
        for name in spec.space:
            if name in ("pretrain_lr", "pretrain_batch_size"):
                raise SpecError(("space", name), "has no effect while protocol.pretrain_epochs is 0.")
    if spec.search.sampler != "grid":
        return spec
    with explaining(("space",)):
        points = len(spec.search_space.grid()) if spec.space else 0
    if "trials" in spec.search.model_fields_set:
        return spec
    return spec.model_copy(update={"search": spec.search.model_copy(update={"trials": points + 1})})
