"""What is settled and checked once the data has been read, before anything is started."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from instaparam_core.config import IN_MEMORY, DataConfig, Protocol
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources import load_dataset
from instaparam_core.errors import InputError
from instaparam_core.params import validated_params
from instaparam_core.scenarios.stream import TaskStream
from instaparam_core.training.contract import Fault
from instaparam_core.training.loading import load_method
from instaparam_core.training.trainer import require_served
from sweep.commands.rehearsal import rehearsed
from sweep.messages import SweepError
from sweep.runner.training import settled_by, stream_of
from sweep.spec import Spec
from sweep.spec.loading import check_sweep_settings
from sweep.store.code import Code, code_of


@dataclass(frozen=True)
class Checked:
    method: str
    code: Code
    faults: list[Fault]

    def enforce(
        self, warn: Callable[[str], None], refuse: Callable[[Fault], bool] = lambda fault: fault.fatal
    ) -> None:
        if any(map(refuse, self.faults)):
            listed = "".join(f"\n{fault.text}" for fault in self.faults)
            raise SweepError(f"{self.method} does not pass the check that comes before a sweep.{listed}")
        for fault in self.faults:
            warn(f"{self.method}: {fault.text}")


def settled_for_a_sweep(spec: Spec, dataset: Dataset) -> Spec:
    spec = settled_by(dataset, spec)
    check_sweep_settings(spec)
    return spec


def check_alone(spec: Spec, warn: Callable[[str], None]) -> None:
    dataset = load_dataset(spec.data, spec.method_folder).without_test()
    spec = settled_by(dataset, spec)
    spec = spec.changed(data=spec.data.changed(validation=spec.data.validation or 0.1))
    checked_method(spec, stream_of(spec.run(), dataset), warn, always=True).enforce(warn, lambda _: True)


def code_to_submit(spec: Spec, warn: Callable[[str], None]) -> Code:
    """The data is on the cluster, so the method shows on digits which files it reads. The head checks it."""
    if spec.data.source == IN_MEMORY:
        raise InputError(
            "data: the head cannot read what is passed from Python. Save it there, as an npz file."
        )
    if spec.project.folder is None:
        return code_of(spec)
    here = spec.changed(
        data=DataConfig(source="digits"),
        protocol=Protocol.model_validate({"task_known": spec.protocol.task_known}),
    )
    _, read = rehearsed(here, stream_of(here.run(), load_dataset(here.data)))
    return code_of(spec, read, warn)


def checked_method(
    spec: Spec, stream: TaskStream, warn: Callable[[str], None], *, always: bool = False
) -> Checked:
    """Refuses a stream that the method cannot serve, tries a user's code, and notes which files it reads."""
    project = spec.project
    method = load_method(spec.method, project)
    with project.entered():
        require_served(method, validated_params(method.Params, spec.params), stream.info)
    if project.folder is None and not always:
        return Checked(spec.method, code_of(spec), [])

    faults, read = rehearsed(spec, stream)
    code = replace(code_of(spec, read, warn), resumes=not faults)
    return Checked(spec.method.rpartition(":")[2], code, faults)
