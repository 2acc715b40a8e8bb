"""A module that is fitted to the first batch that it trains on, and is then fixed."""

from typing import Any

import torch
from torch import Tensor, nn


class FittedOnce(nn.Module):
    """The buffer `fitted` is stored with the weights. Once it is true, a step need not read it back."""

    fitted: Tensor

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register_buffer("fitted", torch.tensor(False))
        self._known_fitted = False

    def _is_fitted(self) -> bool:
        self._known_fitted = self._known_fitted or bool(self.fitted)
        return self._known_fitted

    def forget_whether_fitted(self) -> None:
        """It will read the buffer again if it needs to know."""
        self._known_fitted = False

    def _mark_fitted(self) -> None:
        self.fitted.fill_(True)
        self._known_fitted = True

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        self._known_fitted = bool(self.fitted)
