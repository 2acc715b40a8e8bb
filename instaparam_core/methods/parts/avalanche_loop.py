"""Hands a strategy of Avalanche its experiences as Avalanche's own loop would. It imports Avalanche."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from avalanche.benchmarks import CLStream, DatasetExperience, OnlineCLExperience
from avalanche.benchmarks.utils import DataAttribute, TaskAwareClassificationDataset, TransformGroups
from avalanche.benchmarks.utils.flat_data import ConstantSequence
from avalanche.training.plugins import EarlyStoppingPlugin, EvaluationPlugin, LRSchedulerPlugin, bic
from avalanche.training.supervised import ExpertGateStrategy, JointTraining, er_aml
from avalanche.training.utils import cycle
from torch import Tensor
from torch.optim.lr_scheduler import MultiStepLR

from instaparam_core.errors import InputError
from instaparam_core.stream_info import StreamInfo


def _cycle(loader: Any) -> Iterator[Any]:
    if not len(loader):
        raise InputError(
            f"ER_AML draws {loader.batch_size} stored images of each class, and has {len(loader.dataset)} of "
            "one. Raise mem_size, and set params.whole_tasks: true."
        )
    yield from cycle(loader)


# Avalanche's own `cycle` would wait for ever for a batch of an empty loader.
er_aml.cycle = _cycle
# BiC passes `verbose=False`, which torch has not taken since 2.7.
bic.MultiStepLR = lambda *arguments, verbose=False, **options: MultiStepLR(*arguments, **options)


class _WholeTask(DatasetExperience):  # type: ignore[misc]
    """As in Avalanche's classic benchmarks, a plugin may replace its data set. BiC does."""

    dataset = DatasetExperience.dataset.setter(lambda self, dataset: setattr(self, "_dataset", dataset))


def dataset_of(x: Tensor, y: Tensor, tasks: Tensor, augment: Callable[[Tensor], Tensor] | None = None) -> Any:
    labels, own = y.tolist(), tasks.tolist()
    # Avalanche cannot join a list of task labels to the constant ones of iCaRL's memory.
    task_labels = ConstantSequence(own[0], len(own)) if len(set(own)) == 1 else own
    return TaskAwareClassificationDataset(
        [list(zip(x.cpu(), labels, strict=True))],  # Avalanche's loaders take their images from the host
        data_attributes=[
            DataAttribute(labels, "targets"),
            DataAttribute(task_labels, "targets_task_labels", use_in_getitem=True),
        ],
        transform_groups=TransformGroups({"train": (augment, None), "eval": (None, None)}),
    )


def experience_of(
    dataset: Any,
    info: StreamInfo,
    *,
    stream: str,
    number: int,
    classes: Sequence[int],
    earlier_classes: Sequence[int],
    online: bool = False,
) -> Any:
    if online:
        experience = OnlineCLExperience(dataset=dataset, origin_experience=DatasetExperience(dataset=dataset))
    else:
        experience = _WholeTask(dataset=dataset)
    experience.current_experience = number
    experience.origin_stream = CLStream(stream, [], set_stream_info=False)
    experience.task_labels = sorted(dataset.targets_task_labels.uniques)
    experience.task_label = experience.task_labels[0]
    experience.classes_in_this_experience = sorted(classes)
    experience.previous_classes = sorted(earlier_classes)
    experience.classes_seen_so_far = sorted(seen := {*classes, *earlier_classes})
    experience.future_classes = sorted(set(range(info.num_classes)) - seen)
    if not online and info.setting != "domain_incremental":  # what iCaRL reads of an `nc_benchmark`
        experience.benchmark = experience.origin_stream.benchmark = SimpleNamespace(
            n_experiences=info.num_tasks,
            n_classes=info.num_classes,
            n_classes_per_exp=list(info.classes_per_task),
            classes_order=list(range(info.num_classes)),
        )
    return experience


def outputs_on(strategy: Any, experience: Any, *, first: bool) -> Tensor:
    """What Avalanche's accuracy would read, for one experience of an evaluation that stays open.

    So `before_eval` runs only for the `first`, and `after_eval` is left to `end_evaluation`. The labels are
    stand-ins, so the strategy's loss and metrics would mean nothing, and are left out.
    """
    outputs: list[Tensor] = []
    reader = SimpleNamespace(after_eval_iteration=lambda strategy, **_: outputs.append(strategy.mb_output))
    with _replaced(
        strategy,
        plugins=[*_without_metrics(strategy), reader],
        eval_mb_size=len(experience.dataset),
        criterion=lambda **_: torch.zeros((), device=strategy.device),
        _after_eval=lambda **_: None,
        **({} if first else {"_before_eval": lambda **_: None}),
    ):
        strategy.eval(experience)
    if not outputs or not all(isinstance(each, Tensor) and each.ndim == 2 for each in outputs):
        raise InputError(
            f"method: {type(strategy).__name__} is scored by the `mb_output` that it has at "
            "`after_eval_iteration`, which must be a tensor of shape (batch, classes). For any other output, "
            "define `predict` in your AvalancheLearner."
        )
    return torch.cat(outputs)


def end_evaluation(strategy: Any) -> None:
    with _replaced(strategy, plugins=_without_metrics(strategy)), torch.no_grad():
        strategy._after_eval()  # noqa: SLF001 - Avalanche's templates name their hooks so


def require_supported(strategy: Any, *, at_once: bool) -> None:
    """Refuses what would act otherwise than in Avalanche. `at_once` says that all tasks come as one."""
    for plugin in strategy.plugins:
        on_validation = isinstance(plugin, LRSchedulerPlugin) and plugin.metric == "val_loss"
        if on_validation or isinstance(plugin, EarlyStoppingPlugin):
            instead = "Use metric='train_loss'" if on_validation else "Leave it out, and search `iterations`"
            raise InputError(
                f"method: {type(plugin).__name__} needs the labels of a validation stream, which a method is "
                f"never given, so it would have no effect. {instead}."
            )
    if isinstance(strategy, ExpertGateStrategy):
        raise InputError(
            "method: ExpertGateStrategy is not supported, since it needs task labels in training alone. "
            "Run it as a script, with method.command."
        )
    if isinstance(strategy, JointTraining) and not at_once:
        raise InputError(
            "method: JointTraining learns all tasks at once. Set `joint = True` in your class, and "
            "params.whole_tasks: true."
        )


def _without_metrics(strategy: Any) -> list[Any]:
    return [plugin for plugin in strategy.plugins if not isinstance(plugin, EvaluationPlugin)]


@contextmanager
def _replaced(strategy: Any, **members: Any) -> Iterator[None]:
    own = vars(strategy)
    before = {name: own[name] for name in members if name in own}
    own.update(members)
    try:
        yield
    finally:
        for name in members:
            del own[name]
        own.update(before)
