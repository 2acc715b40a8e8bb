import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from search_spaces import Space
from sweep.model import gaussian
from sweep.model.coordinates import Cube
from sweep.model.gaussian import GaussianProcess, Runs
from sweep.model.kernels import FAR_APART, OFFSET_VARIANCE, FittingData, Kernels, gradient

pytestmark = pytest.mark.filterwarnings("error")

SPACE = Space(
    {
        "momentum": {"low": 0.5, "high": 0.9, "step": 0.1, "when": {"optimizer": "sgd", "layers": [2, 3]}},
        "lr": {"low": 1e-5, "high": 0.1, "log": True},
        "beta": {"low": 0.9999, "high": 0.99999},
        "shift": {"low": -1.0, "high": 1.0},
        "layers": {"low": 1, "high": 3},
        "width": {"low": 8, "high": 4096, "log": True},
        "weight": [100, 0, 10],
        "optimizer": ["adam", "sgd", None],
        "fixed": {"low": 2.0, "high": 2.0},
    }
)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_every_point_of_the_cube_is_a_configuration_of_the_space_that_leads_back_to_it(seed):
    cube, random = Cube(SPACE), np.random.default_rng(seed)
    spread = cube.from_uniform(random.random((10, len(SPACE))))
    for point in np.r_[spread, cube.around(spread, 10, random)]:
        values = cube.values_at(point)
        assert SPACE.locate(values) == values
        assert (type(values["width"]), type(values["shift"])) == (int, float)
        assert cube.point_of(values)[:-1] == pytest.approx(point[:-1], abs=0.01, nan_ok=True)


def test_values_from_outside_the_space_have_a_place():
    cube = Cube(SPACE)
    values = {"lr": 0, "beta": "auto", "shift": 1e9, "layers": 4, "weight": 5, "optimizer": "lion"}
    point = dict(zip(SPACE, cube.point_of(values | {"width": 8, "fixed": 2.0}), strict=True))
    expected = {"lr": -1, "beta": math.nan, "shift": 2, "layers": 1.5, "weight": 0.25, "optimizer": -1}
    assert {name: point[name] for name in expected} == pytest.approx(expected, nan_ok=True)


def test_the_gradient_is_that_of_the_likelihood():
    random = np.random.default_rng(0)
    points, short, values = random.random((12, 2)), random.random(12) < 0.5, random.normal(size=12)
    by_entry = (points.T[:, :, None] - points.T[:, None, :]) ** 2
    distances = np.r_[by_entry, [FAR_APART * (1 - np.eye(12))], [FAR_APART * (short[:, None] != short)]]
    evidence = FittingData(distances, points**2, short, values)

    def cost(numbers):
        kernels = Kernels.of(numbers[None])
        covariance = kernels.covariance(kernels.correlation(distances[:-1]), short, short) + kernels.noise(
            short
        )
        return -multivariate_normal(
            -evidence.mean_drops @ kernels.parameter_relevances[0], covariance[0]
        ).logpdf(values)

    numbers = random.normal(-0.5, 0.5, 11)
    measured = [(cost(numbers + step) - cost(numbers - step)) / 0.02 for step in 0.01 * np.eye(11)]
    assert gradient(Kernels.of(numbers[None]), evidence)[0] == pytest.approx(measured, rel=0.02, abs=0.003)


@pytest.mark.parametrize(("sign", "least", "most"), [(1, 0.8, 1), (0, -1, 0.5)])
def test_it_learns_how_far_short_runs_can_be_trusted(sign, least, most):
    random = np.random.default_rng(0)
    points, short = random.random((80, 2)), np.arange(80) % 2 == 0
    whole, other = np.sin(6 * points[:, 0]), np.sin(6 * points[:, 1])
    runs = Runs(points, short, np.where(short & (not sign), other, whole) + random.normal(0, 0.1, 80))
    process = GaussianProcess(runs, np.array([True, True]), None, 4, random)
    assert least < 1 - process._kernels.relevances[:, -1].mean() < most
    assert process.marginal(points)[0] == pytest.approx(whole, abs=0.3)
    means, covariance = process.joint(points, [False])
    assert np.allclose([means, covariance.diagonal()], process.marginal(points), atol=1e-5)


@pytest.mark.parametrize("noise", [1e-3, 1e-10])
def test_it_agrees_with_scikit_learn_on_runs_that_nearly_coincide(noise, monkeypatch):
    """At the least noise that is ever fitted, and at far less, where an explicit inverse fails this test."""
    random = np.random.default_rng(0)
    points = np.repeat(random.random((12, 2)), 5, axis=0) + random.normal(0, 1e-4, (60, 2))
    values, others = np.sin(3 * points).sum(axis=1), np.r_[points[::7], random.random((8, 2))]
    scales = np.array([0.7, 1.1])
    # With these relevances, our kernel is a plain RBF and a constant.
    kernels = Kernels(
        np.array([[1.0, 1, 0, 0]]), np.r_[scales, 1, 1][None], np.ones(1), np.full((1, 2), noise)
    )
    monkeypatch.setattr(gaussian, "fitted_kernels", lambda *_: kernels)
    if noise < 1e-6:  # single precision would round the kernel by more than the noise
        monkeypatch.setattr(GaussianProcess, "_correlation", lambda _, a, b: RBF(scales)(a, b)[None])
    process = GaussianProcess(Runs(points, np.zeros(60, bool), values), np.ones(2, bool), None, 1, random)

    kernel = RBF(scales) + ConstantKernel(2 * OFFSET_VARIANCE)
    assert np.linalg.cond(kernel(points) + noise * np.eye(60)) > 100 / noise
    reference = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(points, values)
    means, covariance = reference.predict(others, return_cov=True)
    tolerance = 1e-4 if noise > 1e-6 else 1e-7
    assert process.joint(others, [False]) == (
        pytest.approx(means, abs=tolerance),
        pytest.approx(covariance, abs=tolerance),
    )
    assert process.marginal(others)[1] == pytest.approx(covariance.diagonal(), abs=tolerance)
