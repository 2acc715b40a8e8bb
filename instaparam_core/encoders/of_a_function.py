"""The module that a user's function returns, as an encoder."""

import inspect
import sys
from importlib.metadata import packages_distributions
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from instaparam_core.encoders.network import Network
from instaparam_core.encoders.recipe import Recipe
from instaparam_core.errors import InputError
from instaparam_core.models.from_function import features_in
from instaparam_core.ownership import file_of, top_of
from instaparam_core.project import modules_below, users_modules


class UsersNetwork(Network):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        function = resolve_name(recipe.name)
        parameters = inspect.signature(function).parameters.values()
        needs_info = any(
            each.default in (each.empty, None)
            and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
            for each in parameters
        )
        module = function(recipe.info) if needs_info else function()
        if not isinstance(module, nn.Module):
            raise InputError(f"it must return a torch module, not a {type(module).__name__}.")
        self.module = module.cpu()
        self.preprocessing = recipe.name

        # In a process of its own, the user's modules that are loaded are those that the function leads to.
        loaded = modules_below({*users_modules(), top_of(recipe.name)})
        files = {name: Path(file_of(each)) for name, each in loaded.items()}
        self.configuration = {
            name: file.read_bytes() for name, file in sorted(files.items()) if file.is_file()
        }
        packages = {top_of(type(part).__module__) for part in module.modules()} - {
            "torch",
            *map(top_of, loaded),
        }
        installed = packages_distributions() if packages & sys.modules.keys() else {}
        self.libraries = tuple(sorted(name for package in packages for name in installed.get(package, ())))

    def features(self, inputs: Any) -> Tensor:
        return features_in(
            self.module, self.module(inputs.contiguous() if torch.is_tensor(inputs) else inputs)
        )
