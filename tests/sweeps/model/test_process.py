import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from search_spaces import Space
from sweep.model.coordinates import Cube
from sweep.model.gaussian import GaussianProcess, Runs
from sweep.model.kernels import UNLIKE, Evidence, Kernels, gradient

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
    spread = cube.spread(random.random((10, len(SPACE))))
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
    distances = np.r_[by_entry, [UNLIKE * (1 - np.eye(12))], [UNLIKE * (short[:, None] != short)]]
    evidence = Evidence(distances, points**2, short, values)

    def cost(numbers):
        kernels = Kernels.of(numbers[None])
        covariance = kernels.covariance(kernels.alike(distances[:-1]), short, short) + kernels.noise(short)
        return -multivariate_normal(-evidence.descent @ kernels.of_entries[0], covariance[0]).logpdf(values)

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
