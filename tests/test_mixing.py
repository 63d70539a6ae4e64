import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dwsl import InputError, mixing

SCENARIOS = {
    "noisy": mixing.noisy,
    "random_noise": mixing.random_noise,
    "random_weak": mixing.random_weak,
    "ipl": lambda c, alpha: mixing.ipl(c, alpha, 1 - alpha),
    "quasi_ipl": lambda c, alpha: mixing.quasi_ipl(c, 1 - alpha),
}


def possible_labels(mix):
    rows = np.flatnonzero(mix.matrix.any(axis=1))
    return mix.matrix[rows], mix.patterns[rows] if mix.takes_sets else rows


@pytest.mark.parametrize("name", SCENARIOS)
@given(c=st.integers(2, 7), alpha=st.sampled_from([0.4, 0.7, 0.9, 1.0]))
def test_virtual_labels_are_the_left_inverses_that_they_claim(name, c, alpha):
    mix = SCENARIOS[name](c, alpha)
    M, z = possible_labels(mix)
    np.testing.assert_allclose(M.sum(axis=0), 1)
    pinv, proper, convex = (mix.virtual_labels(z, kind).T for kind in ("pinv", "proper", "convex"))
    weighted = M.T / M.mean(axis=1)
    np.testing.assert_allclose(pinv, np.linalg.pinv(M), atol=1e-8)
    np.testing.assert_allclose(proper, np.linalg.solve(weighted @ M, weighted), atol=1e-8)
    np.testing.assert_allclose([pinv @ M, proper @ M], [np.eye(c)] * 2, atol=1e-8)
    posteriors = np.random.default_rng(c).dirichlet(np.ones(c), 50).T
    assert convex.min() >= 0
    np.testing.assert_array_equal(
        (convex @ M @ posteriors).argmax(axis=0), posteriors.argmax(axis=0)
    )


def test_ipl_is_a_product_of_coin_flips():
    mix = mixing.ipl(4, 0.8, 0.3)
    chance = np.where(np.eye(4), 0.8, 0.3)
    expected = np.where(mix.patterns[:, None], chance, 1 - chance).prod(axis=2)
    np.testing.assert_allclose(np.exp(mix.log_likelihood(mix.patterns)), expected)


@pytest.mark.parametrize("name", SCENARIOS)
def test_samples_follow_the_matrix(name):
    mix, y = SCENARIOS[name](3, 0.6), np.arange(60_000) % 3
    z = mix.sample(y, 1)
    rows = z @ [4, 2, 1] if mix.takes_sets else z
    seen = np.bincount(rows * 3 + y, minlength=mix.matrix.size).reshape(-1, 3) / 20_000
    np.testing.assert_allclose(seen, mix.matrix, atol=0.012)
    np.testing.assert_array_equal(mix.sample(da.from_array(y, chunks=7001), 1), z)


@pytest.mark.parametrize("mix", [mixing.ipl(1000, 0.9, 0.01), mixing.quasi_ipl(1000, 0.3)])
def test_a_thousand_classes(mix):
    z = mix.sample(np.full(3000, 7), 0)
    np.testing.assert_allclose(mix.virtual_labels(z).mean(axis=0), np.arange(1000) == 7, atol=0.07)
    assert mix.log_likelihood(z).sum(axis=0).argmax() == 7


def test_virtual_labels_are_lazy_and_zero_where_unlabelled():
    labels = mixing.noisy(3, 0.8).virtual_labels(da.from_array(np.array([0, np.nan, 2]), chunks=2))
    assert isinstance(labels, da.Array)
    np.testing.assert_allclose(labels.sum(axis=1), [1, 0, 1])


def test_estimate_recovers_the_mixing():
    y = np.array(["ant", "bee", "cat"])[np.arange(9000) % 3]
    trusted = np.where(np.arange(9000) < 6000, y, None)
    single = mixing.random_noise(["ant", "bee", "cat"], 0.5)
    np.testing.assert_allclose(
        mixing.estimate(trusted, single.sample(y)).matrix, single.matrix, atol=0.03
    )
    sets = mixing.estimate(trusted, mixing.ipl(["ant", "bee", "cat"], 0.8, 0.3).sample(y))
    assert (sets.alpha, sets.beta) == pytest.approx((0.8, 0.3), abs=0.02)


def test_a_named_matrix_may_have_its_rows_in_any_order():
    named = pd.DataFrame([[0.1, 0.7], [0.9, 0.3]], index=["dog", "cat"], columns=["cat", "dog"])
    np.testing.assert_allclose(
        np.exp(mixing.from_matrix(named).log_likelihood(["cat"])), [[0.9, 0.3]]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mixing.ipl(3, 0.5, 0.5).virtual_labels(np.eye(3)), "cannot identify"),
        (lambda: mixing.noisy(4, 0.25).virtual_labels([0]), "cannot identify"),
        (lambda: mixing.from_matrix([[0.9, 0.1], [0.4, 0.6]]), "sum to 1.*transpose"),
        (lambda: mixing.from_matrix([[0.9, 0.2], [0.4, 0.6]]), r"column 0 sums to 1\.3$"),
        (lambda: mixing.quasi_ipl(3, 0.2).virtual_labels(np.ones((1, 3))), "impossible"),
        (lambda: mixing.random_weak(40, 0.5), r"2\^40"),
        (lambda: mixing.noisy(3, 1.2), "alpha"),
    ],
)
def test_bad_mixing_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
