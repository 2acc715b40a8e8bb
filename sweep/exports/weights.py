"""A trial's trained model as one file, and the way back from it."""

import io
from pathlib import Path
from typing import Any

import torch

from instaparam_core.data.sources import load_dataset
from instaparam_core.errors import InputError
from instaparam_core.methods.loading import load_method
from instaparam_core.trained import TrainedModel
from sweep.display.live import LiveView
from sweep.exports.specs import origin
from sweep.results import Results
from sweep.runner.jobs import Job
from sweep.spec import Spec
from sweep.store.checkpoints import Checkpoints
from sweep.store.resuming import require_same_data
from sweep.training import build_trainer, on_this_machine, train_to_the_end

FORMAT = 1


def weights_file(results: Results, number: int, spec: Spec) -> bytes:
    content = {
        "format": FORMAT,
        "origin": origin(results, number),
        "state": _trainer_state(results, number, spec),
    }
    buffer = io.BytesIO()
    torch.save(content | spec.model_dump(mode="json", include={"method", "params", "seed"}), buffer)
    return buffer.getvalue()


def read_weights(path: Path, device: str) -> TrainedModel:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        version = int(content["format"])
    except FileNotFoundError as error:
        raise InputError(f"{path}: there is no such file.") from error
    except Exception as error:
        raise InputError(f"{path} is not a whole file of weights from `instaparam export`.") from error
    if version > FORMAT:
        raise InputError(f"{path} is in format {version}, and this release reads up to {FORMAT}. Upgrade it.")
    method = load_method(content["method"], path.resolve().parent)
    return TrainedModel(method, content["params"], content["seed"], content["state"], device)


def _trainer_state(results: Results, number: int, spec: Spec) -> dict[str, Any]:
    trial = results.trials[number]
    as_trained = spec.model_copy(update={"resources": trial.resources})
    job = Job(name=f"trial-{number}", spec=as_trained, inputs=trial.method_code)
    checkpoint = Checkpoints(str(results.directory.checkpoints)).load(job.name, job.identity)
    if checkpoint is not None and checkpoint["trainer"]["tasks_done"] == spec.data.tasks:
        return dict(checkpoint["trainer"])
    with on_this_machine(spec):
        dataset = load_dataset(spec.data).without_test()
        require_same_data(results.directory, spec, dataset.fingerprint())
        trainer = build_trainer(spec, dataset)
        with LiveView() as view:
            view.say(f"No checkpoint holds trial {number} after the whole stream, so it is trained again.")
            train_to_the_end(trainer, view)
    return trainer.state_dict()
