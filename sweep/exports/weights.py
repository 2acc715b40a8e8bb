"""A trial's trained model as one file, and the way back from it."""

import io
from pathlib import Path
from typing import Any

import torch

from instaparam_core.encoders.recipe import Recipe
from instaparam_core.errors import InputError
from instaparam_core.project import Project
from instaparam_core.training.trained import TrainedModel
from sweep.spec import RunSpec
from sweep.spec.learner_name import LearnerName
from sweep.store.migrate import upgraded_weights, with_its_resizing
from sweep.store.records import FORMAT


def weights_file(run: RunSpec, origin: dict[str, Any], state: dict[str, Any]) -> bytes:
    """`state` is that of the Trainer which finished the run."""
    settings, buffer = (
        run.model_dump(mode="json", include={"method", "params", "seed", "files"}),
        io.BytesIO(),
    )
    torch.save({"format": FORMAT, "origin": origin, "state": state} | settings, buffer)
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
    content = upgraded_weights(content)
    modules = LearnerName(content["method"]).modules(content["params"].values())
    if (encoder := content["state"].get("encoder")) and Recipe.from_dict(encoder["recipe"]).is_users:
        modules.add(encoder["recipe"]["name"])
    project = Project(path.resolve().parent if modules else None, bool(content.get("files")))
    return with_its_resizing(content, lambda: TrainedModel(content, project, torch.device(device)))
