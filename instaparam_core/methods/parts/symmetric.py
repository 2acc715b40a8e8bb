"""A symmetric matrix in half the memory, and its Cholesky factor."""

from collections.abc import Mapping

import torch
from torch import Tensor

from instaparam_core.errors import DivergedError


class Symmetric:
    """It begins at zero. `strips` has its strips of `rows` rows, from the diagonal on, by their first row."""

    def __init__(self, size: int, rows: int, device: torch.device, dtype: torch.dtype) -> None:
        self.strips = {
            start: torch.zeros(min(rows, size - start), size - start, dtype=dtype, device=device)
            for start in range(0, size, rows)
        }

    @property
    def nbytes(self) -> int:
        return sum(strip.nbytes for strip in self.strips.values())

    def add_product(self, left: Tensor, right: Tensor) -> None:
        """Adds `left.T @ right`, which must be symmetric, with about half of its multiplications."""
        for start, strip in self.strips.items():
            strip.addmm_(left[:, start : start + len(strip)].T, right[:, start:])

    def diagonal(self) -> Tensor:
        return torch.cat([strip.diagonal() for strip in self.strips.values()])

    def sum(self) -> float:
        return float(sum(strip.sum() + strip[:, len(strip) :].sum() for strip in self.strips.values()))

    def dense(self) -> Tensor:
        """In float64."""
        size = self.strips[0].shape[1]
        whole = self.strips[0].new_empty(size, size, dtype=torch.float64)
        for start, strip in self.strips.items():
            whole[start:, start : start + len(strip)] = strip.T
            whole[start : start + len(strip), start:] = strip
        return whole

    def load(self, strips: Mapping[int, Tensor]) -> None:
        for start, strip in self.strips.items():
            strip.copy_(strips[start])


class Cholesky:
    """The upper triangle U for which UᵀU is a scatter matrix, plus `ridge` on its diagonal and `everywhere`.

    It is computed strip by strip, so nearly all of the work is in matrix products, and no square is needed.
    Rounding moves the matrix's eigenvalues by up to about ε times its trace. A smaller `ridge` would give
    noise or no factor at all, so it is raised to that.
    """

    def __init__(self, scatter: Symmetric, ridge: float, everywhere: float = 0.0) -> None:
        diagonal = scatter.diagonal()
        # In a small matrix, the rounding of the long sums behind each entry matters more than its size.
        rounding = torch.finfo(diagonal.dtype).eps * float(diagonal.sum() + 100 * diagonal.max())
        ridge = max(ridge, rounding)
        self.diagonal = diagonal + (ridge + everywhere)
        """Of the matrix that is factored."""
        self._strips = {start: strip + everywhere for start, strip in scatter.strips.items()}
        for start, strip in self._strips.items():
            corner, rest = strip.tensor_split([len(strip)], dim=1)
            corner.diagonal().add_(ridge)
            factor, failed = torch.linalg.cholesky_ex(corner, upper=True)
            if failed:
                raise DivergedError("the features' covariance is not finite, or not positive definite")
            corner.copy_(factor)
            rest.copy_(torch.linalg.solve_triangular(factor.T, rest, upper=False))
            for later, below in self._strips.items():
                if later > start:
                    right = strip[:, later - start :]
                    below.addmm_(right[:, : len(below)].T, right, alpha=-1)

    def whitened(self, rows: Tensor) -> Tensor:
        """`rows` times U⁻¹, in their dtype. A result's squared length is its row's Mahalanobis distance."""
        rows = rows.clone()
        for start, strip in self._strips.items():
            corner, rest = strip.to(rows).tensor_split([len(strip)], dim=1)
            own, later = rows[:, start:].tensor_split([len(strip)], dim=1)
            own.copy_(torch.linalg.solve_triangular(corner, own, upper=True, left=False))
            later.addmm_(own, rest, alpha=-1)
        return rows

    def solve(self, rows: Tensor) -> Tensor:
        """`rows` times the inverse of the matrix, in their dtype."""
        rows = self.whitened(rows)
        for start, strip in reversed(self._strips.items()):
            corner, rest = strip.to(rows).tensor_split([len(strip)], dim=1)
            own, later = rows[:, start:].tensor_split([len(strip)], dim=1)
            own.addmm_(later, rest.T, alpha=-1)
            own.copy_(torch.linalg.solve_triangular(corner.T, own, upper=False, left=False))
        return rows
