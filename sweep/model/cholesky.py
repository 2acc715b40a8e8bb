"""Solves with covariance matrices by their Cholesky factors, which stays accurate for nearly equal runs."""

import numpy as np
from scipy.linalg import blas, lapack

from sweep.model.coordinates import Floats


class Cholesky:
    """The factors L of some matrices K = L Lᵀ, which are given with the shape `(kernels, runs, runs)`.

    It calls SciPy's LAPACK and BLAS directly. At a few dozen runs, the checks of `cho_factor` and
    `cho_solve` would take longer than the solving.
    """

    def __init__(self, matrices: Floats) -> None:
        self._factors = []
        for matrix in matrices:
            factor, failed = lapack.dpotrf(matrix, lower=True)
            if failed:
                raise np.linalg.LinAlgError("A covariance matrix is not positive definite.")
            self._factors.append(factor)

    def solve(self, vectors: Floats) -> Floats:
        """The x with K x = vector. Both have the shape `(kernels, runs)`."""
        pairs = zip(self._factors, vectors, strict=True)
        return np.array([lapack.dpotrs(factor, vector, lower=True)[0] for factor, vector in pairs])

    def whiten(self, rows: Floats) -> Floats:
        """The v with L v = row, for each row of `(kernels, points, runs)`. Then v·v is row·K⁻¹·row."""
        pairs = zip(self._factors, rows, strict=True)
        return np.array([blas.dtrsm(1.0, factor, own, side=1, lower=1, trans_a=1) for factor, own in pairs])

    def log_determinant_gradient(self) -> Floats:
        """Of log det K with respect to each entry of K, which is that entry of K⁻¹. No solve uses it."""
        lower = np.array([lapack.dpotri(factor, lower=True)[0] for factor in self._factors])
        return np.where(np.tri(lower.shape[1], dtype=bool), lower, lower.transpose(0, 2, 1))
