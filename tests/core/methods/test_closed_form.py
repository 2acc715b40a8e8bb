"""The methods that solve for their classifier: ncm, ridge, ranpac, fecam and klda."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from sklearn import linear_model
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

from instaparam_core.errors import DivergedError
from instaparam_core.methods.parts import closed_form
from instaparam_core.methods.parts.symmetric import Cholesky, Symmetric
from instaparam_core.training.loading import load_method
from instaparam_core.training.trainer import Trainer
from tests.core.builders import (
    ON_STATISTICS,
    assert_identical,
    digit_stream,
    finish,
    info,
    quick,
    through_a_file,
)

METHODS = [method for method in ON_STATISTICS if method != "slda"]
SIZE = 140
"""More than one strip of a symmetric matrix."""
_RANDOM = np.random.RandomState(0)
Y = _RANDOM.choice([0, 1, 3, 4], 400, p=[0.4, 0.3, 0.2, 0.1])  # 2 and 5 never come
_MIXING, _MEANS = _RANDOM.randn(SIZE, SIZE) / 6, 1 + 0.6 * _RANDOM.randn(6, SIZE)
X, HELD_OUT = ((_RANDOM.randn(400, SIZE) @ _MIXING + _MEANS[Y]).astype(np.float32) for _ in range(2))
SEEN = [0, 1, 3, 4]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(closed_form, "_BLOCK", 50)


def fresh(method, size=SIZE, device="cpu", **params):
    torch.manual_seed(0)
    kind, device = load_method(method), torch.device(device)
    return kind(kind.Params(**quick(method) | params), info((size,)).on(device), 0, device)


def fitted(method, x=X, y=Y, batch_size=7, device="cpu", **params):
    learner = fresh(method, x.shape[1], device, **params)
    for batch in zip(*(torch.tensor(each).to(device).split(batch_size) for each in (x, y)), strict=True):
        learner.observe(*batch)
    learner.end_task(0)
    return learner


def logits(learner, x=HELD_OUT):
    return learner.predict(torch.tensor(x).to(learner.device), None).cpu().numpy()


def mapped(learner, x):
    return learner.feature_map(torch.tensor(x)).double().numpy()


def test_ncm_takes_the_nearest_mean():
    nearest = NearestCentroid().fit(X, Y)
    assert (logits(fitted("ncm", distance="euclidean")).argmax(axis=1) == nearest.predict(HELD_OUT)).all()
    cosines = logits(fitted("ncm"))[:, SEEN] / np.linalg.norm(HELD_OUT, axis=1, keepdims=True)
    np.testing.assert_allclose(cosines, cosine_similarity(HELD_OUT, nearest.centroids_), atol=1e-5)


@pytest.mark.parametrize("batch_size", [1, 7, 400])
@pytest.mark.parametrize(("method", "tolerance"), [("ridge", 1e-9), ("ranpac", 1e-4)])
def test_ridge_equals_a_regression_on_all_the_data(method, tolerance, batch_size):
    learner = fitted(method, batch_size=batch_size, ridge=0.3)
    train, test = (x.astype(float) for x in (X, HELD_OUT))
    if method == "ranpac":
        train, test = (np.maximum(0, x @ learner.feature_map[0].weight.numpy().T) for x in (train, test))
    whole = linear_model.Ridge(0.3 * train.var(axis=0).sum(), fit_intercept=False).fit(train, np.eye(6)[Y])
    np.testing.assert_allclose(logits(learner)[:, SEEN], whole.predict(test)[:, SEEN], atol=tolerance)


def test_klda_is_lda_on_its_features():
    learner = fitted("klda", random_features=150, bandwidth=1, ridge=1e-9)
    train, test = mapped(learner, X), mapped(learner, HELD_OUT)
    whole = LinearDiscriminantAnalysis(solver="lsqr").fit(train, Y)
    expected = whole.decision_function(test) - np.log(whole.priors_)
    np.testing.assert_allclose(logits(learner)[:, SEEN], expected, rtol=5e-3, atol=0.05)


def test_kldas_features_give_a_gaussian_kernel_whose_width_follows_the_first_block():
    learner = fresh("klda", random_features=2000, bandwidth=0.8)
    features = mapped(learner, X[:50])
    sigma = 0.8 * np.sqrt(np.mean(pdist(X[:50]) ** 2) * 49 / 50)
    assert learner.feature_map.sigma == pytest.approx(sigma)
    assert np.abs(features @ features.T / 1000 - rbf_kernel(X[:50], gamma=0.5 / sigma**2)).mean() < 0.03
    mapped(learner, 10 * X)
    assert learner.feature_map.sigma == pytest.approx(sigma)


@pytest.mark.parametrize(("gamma1", "gamma2", "tukey"), [(1, 0, 1), (0.2, 0.2, 0.5)])
def test_fecam_equals_its_dense_formula(gamma1, gamma2, tukey):
    train, test = (normalize(np.sign(x) * np.abs(x.astype(float)) ** tukey) for x in (X, HELD_OUT))
    own, expected = np.eye(SIZE, dtype=bool), []
    for label in SEEN:
        matrix = np.cov(train[label == Y].T)
        matrix += np.where(own, gamma1 * matrix[own].mean(), gamma2 * matrix[~own].mean())
        inverse = np.linalg.inv(matrix / np.sqrt(np.outer(matrix[own], matrix[own])))
        expected.append(-(cdist(test, [train[label == Y].mean(axis=0)], "mahalanobis", VI=inverse) ** 2))
    learner = fitted("fecam", gamma1=gamma1, off_diagonal=gamma2 / gamma1, tukey=tukey)
    np.testing.assert_allclose(logits(learner)[:, SEEN], np.hstack(expected), rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_the_scale_of_the_features_changes_no_prediction(method):
    plain = logits(fitted(method)).argmax(axis=1)
    assert (plain == Y).mean() > 0.7
    for scale in (2**-12, 2**12):
        assert (logits(fitted(method, scale * X), scale * HELD_OUT).argmax(axis=1) == plain).all()


@pytest.mark.parametrize("method", METHODS)
def test_only_a_class_that_has_been_seen_can_win(method, device):
    assert (logits(fresh(method, device=device)) < -1e300).all()
    for count in (1, 2, 400):
        found = logits(fitted(method, X[:count], Y[:count], device=device), -100 * HELD_OUT)
        assert np.isfinite(found).all()
        assert set(found.argmax(axis=1)) <= set(Y[:count])


@pytest.mark.parametrize("method", METHODS)
def test_one_example_a_class_is_enough(method):
    assert logits(fitted(method, X[:6], np.arange(6)), X[:6]).argmax(axis=1).tolist() == [*range(6)]


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("ridge", {"ridge": 1e-30}),
        ("ranpac", {"ridge": 1e-30}),
        ("klda", {"ridge": 1e-30, "bandwidth": 5}),
        ("fecam", {"gamma1": 1e-30}),
    ],
)
def test_too_small_a_penalty_on_a_singular_matrix_still_classifies(method, params):
    y = np.arange(2000) % 4
    plane = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])[y] + 0.2 * np.random.RandomState(0).randn(2000, 2)
    x = (plane @ _MIXING[:2] + 5).astype(np.float32)
    assert (logits(fitted(method, x, y, **params), x).argmax(axis=1) == y).mean() > 0.9


def test_features_that_are_not_finite_end_the_run():
    with pytest.raises(DivergedError, match="not finite"):
        fitted("ranpac", np.where(X > 5, np.nan, X))


@pytest.mark.parametrize("method", METHODS)
def test_inside_a_task_it_predicts_from_all_that_has_come_and_resumes_exactly(method):
    learner = fresh(method)
    for number, batch in enumerate(zip(torch.tensor(X).split(20), torch.tensor(Y).split(20), strict=True), 1):
        learner.observe(*batch)
        if number in (1, 3, 4):
            so_far = fitted(method, X[: 20 * number], Y[: 20 * number], batch_size=20)
            np.testing.assert_array_equal(logits(learner), logits(so_far))
        if number in (2, 7):
            state, learner = through_a_file(learner.state_dict()), fresh(method)
            learner.load_state_dict(state)
    learner.end_task(0)
    assert_identical(learner.state_dict(), fitted(method, batch_size=20).state_dict())


@pytest.mark.parametrize("rows", [1, 4, 11])
def test_the_factor_in_strips_solves_as_the_whole_matrix_does(rows):
    x, right = torch.tensor(X[:30, :11]).double(), torch.tensor(HELD_OUT[:3, :11]).double()
    scatter = Symmetric(11, rows, x.device, x.dtype)
    scatter.add_product(x, x)
    factor = Cholesky(scatter, 0.5, everywhere=2)
    torch.testing.assert_close(factor.solve(right), right @ (x.T @ x + 2 + 0.5 * torch.eye(11)).inverse())
    torch.testing.assert_close(scatter.dense(), x.T @ x)


def test_its_costs_are_those_of_half_a_matrix_whichever_batches_do_the_work():
    features, examples, rows = 1024, 300, 128
    stream = digit_stream(tasks=2, samples_per_task=examples, protocol={"batch_size": 3})
    params = {"backbone": "identity", "random_features": features}
    measured = finish(Trainer(stream, load_method("ranpac"), params, seed=0)).measurements
    half = features * (features + rows) // 2
    assert measured.stored_bytes == {"statistics": 4 * half + 10 * (4 * features + 8)}
    assert measured.parameter_count == 64 * features
    # Each block of 51 examples adds a row for each of its 5 classes. A solution has 5 or 10 right sides.
    solution = features**3 / 6 + 7.5 * features**2
    products = 64 * features + half * 56 / 51 + solution / examples
    assert measured.flops_per_image == pytest.approx(2 * products, rel=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_pretraining_counts_the_first_task_once(method):
    params = {"backbone": "identity"} | quick(method)
    streams = (digit_stream(protocol={"pretrain_epochs": n}, samples_per_task=20) for n in (0, 3))
    online, offline = (finish(Trainer(own, load_method(method), params, seed=0)).learner for own in streams)
    assert offline.statistics.counts.tolist() == [10] * 10
    torch.testing.assert_close(offline.statistics.means, online.statistics.means, atol=1e-4, rtol=1e-4)
