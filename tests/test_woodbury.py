import dask.array as da
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dwsl import LRCMRegressor
from dwsl.engine.blocks import Blocks
from dwsl.graph import woodbury
from dwsl.graph.packing import Packing


def chunkings(n):
    cuts = st.lists(st.integers(0, n), max_size=5)
    return cuts.map(lambda inner: tuple(np.diff([0, *sorted(inner), n]).tolist()))


def dense_solution(codes, weights, labels, gamma, beta):
    W = sum(w * (ids[:, None] == ids) for w, ids in zip(weights, codes.T, strict=True))
    system = np.diag(beta + ~np.isnan(labels[:, 0])) + 2 * gamma * (np.diag(W.sum(axis=1)) - W)
    return np.linalg.solve(system, np.nan_to_num(labels))


@given(
    n=st.integers(2, 150),
    n_clusters=st.lists(st.integers(1, 30), min_size=1, max_size=6),
    n_targets=st.integers(1, 3),
    gamma=st.sampled_from([1e-4, 1e-3, 0.1, 10.0]),
    beta=st.sampled_from([1e-4, 1e-3, 1.0]),
    draws=st.data(),
)
def test_lrcm_equals_the_dense_solve(small_blocks, n, n_clusters, n_targets, gamma, beta, draws):
    rng = np.random.default_rng(draws.draw(st.integers(0, 1000)))
    X = rng.normal(size=(n, 3))
    y = rng.normal(5, 2, (n, n_targets))
    s = rng.random((n, n_targets))
    y[1:][rng.random((n - 1, n_targets)) < 0.7] = np.nan
    weights = rng.random(len(n_clusters)) * (np.arange(len(n_clusters)) != 1)
    model = LRCMRegressor(
        n_clusters, gamma=gamma, beta=beta, weights=weights, center=False, standardize=False
    )
    lazy_X = da.from_array(X, chunks=(draws.draw(chunkings(n)), draws.draw(chunkings(3))))
    model.fit(lazy_X, da.from_array(y, chunks=(draws.draw(chunkings(n)), -1)), y_std=s)

    codes, mean, std = da.compute(model.codes_, model.transduction_, model.label_std_)
    np.testing.assert_allclose(model.weights_, weights / weights.sum())
    for j in range(n_targets):
        labels = np.column_stack([y[:, j], s[:, j] + 0 * y[:, j]])
        expected = dense_solution(codes, model.weights_, labels, gamma, beta)
        np.testing.assert_allclose(np.column_stack([mean[:, j], std[:, j]]), expected, atol=1e-7)


@given(st.integers(0, 1000), st.integers(1, 5))
def test_the_general_form_equals_the_dense_solve(seed, n_sides):
    rng = np.random.default_rng(seed)
    n = 60
    n_clusters = (3, 7, 5)
    codes = np.column_stack([rng.integers(k, size=n) for k in n_clusters]).astype(np.uint8)
    rows = np.flatnonzero(rng.random(n) < 0.3)
    c = np.zeros(n)
    v = np.full(n, 0.05)
    y = np.zeros((n, n_sides))
    c[rows], v[rows] = rng.random((2, len(rows))) + 0.1
    y[rows] = rng.normal(size=(len(rows), n_sides))
    k = rng.random(15)
    ridge = 0.01
    Z = np.hstack([np.eye(size)[ids] for size, ids in zip(n_clusters, codes.T, strict=True)])
    W = (v[:, None] * Z * k) @ (v[:, None] * Z).T
    expected = np.linalg.solve(np.diag(c + ridge * v + W.sum(axis=1)) - W, c[:, None] * y)

    anchors = woodbury.Anchors(rows, y[rows], c[rows], v[rows])
    graph = woodbury.Graph(Packing(n_clusters), k * (Z.T @ v), ridge, 0.05)
    solution = woodbury.solve(Blocks.of(codes), Blocks.of_values([anchors], [n]), graph)
    np.testing.assert_allclose(solution(codes, anchors).T, expected, atol=1e-10)
