import gc
from collections import Counter

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.metrics import calinski_harabasz_score, mean_absolute_error, r2_score
from sklearn.metrics.pairwise import rbf_kernel
from zarr.storage import MemoryStore, WrapperStore

import dwsl
from dwsl import InputError, LRCMRegressor, RBFRegressor, datasets, metrics

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture(scope="module")
def data():
    return datasets.make_regression(1500, noise=0.01).compute()


def fitted(X, y, **options):
    return np.asarray(LRCMRegressor(**options).fit(X, y).transduction_)


CONTAINERS = {
    "float64": lambda X: X.astype(float),
    "fortran": np.asfortranarray,
    "lists": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "dask frame": lambda X: dd.from_pandas(pd.DataFrame(X), npartitions=7),
    "zarr": lambda X: zarr.array(X, chunks=(77, 3)),
    "ragged": lambda X: da.from_array(X, chunks=((0, 1, 999, 0, 500, 0), (4, 6))),
    "unknown sizes": lambda X: (lazy := da.from_array(X, chunks=(400, 5)))[lazy[:, 0] < 1e9],
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_the_container_changes_nothing(data, name):
    model = LRCMRegressor().fit(CONTAINERS[name](data.X), data.y)
    is_lazy = name in ("dask frame", "zarr", "ragged", "unknown sizes")
    assert isinstance(model.transduction_, da.Array if is_lazy else np.ndarray)
    np.testing.assert_allclose(model.transduction_, fitted(data.X, data.y), atol=1e-12)


def test_new_rows_are_predicted_as_unlabelled_ones(data):
    model = LRCMRegressor().fit(data.X, data.y, y_std=data.y_std)
    blank = np.isnan(data.y)
    np.testing.assert_allclose(model.predict(data.X)[blank], model.transduction_[blank])
    np.testing.assert_allclose(model.predict_label_std(data.X)[blank], model.label_std_[blank])


def test_rows_sorted_by_cluster():
    X, y, _, truth = datasets.make_regression(30_000, noise=0.01).compute()
    order = np.argsort(truth)
    assert np.abs(fitted(X[order], y[order]) - truth[order]).mean() < 0.02


def test_all_labels_in_one_chunk(data):
    y = da.from_array(np.where(np.arange(1500) < 300, data.y_true, np.nan), chunks=300)
    assert np.abs(fitted(data.X, y) - data.y_true).mean() < 0.02


def test_a_constant_column_changes_nothing(data):
    X = np.column_stack([data.X, np.full(1500, 0.1)])
    np.testing.assert_allclose(fitted(X, data.y), fitted(data.X, data.y))


def test_fewer_distinct_rows_than_clusters():
    X = np.tile([[0.0], [1.0], [5.0]], (200, 1))
    y = np.tile([1.0, 2.0, 3.0], 200)
    np.testing.assert_allclose(fitted(X, y, n_clusters=(8, 1000)), y, atol=0.01)


def test_a_region_with_no_labels_gets_the_labels_mean():
    X = np.repeat([[0.0], [1.0], [100.0]], 50, axis=0)
    result = fitted(X, np.repeat([10.0, 20.0, np.nan], 50), n_clusters=(3,))
    np.testing.assert_allclose(result[100:], 15)


def test_results_follow_a_shift_of_target_and_features(data):
    shifted = fitted(data.X.astype(float) + 1e7, data.y.astype(float) + 1e8)
    np.testing.assert_allclose(shifted - 1e8, fitted(data.X, data.y), atol=1e-3)


def test_missing_features_are_the_columns_mean_and_are_counted(data):
    X = data.X.astype(float)
    X[::7, 2] = np.nan
    model = LRCMRegressor().fit(X, data.y)
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    assert model.summary_["missing_values"] == 215
    np.testing.assert_array_equal(model.predict(X), model.predict(filled))


def test_validity_weights_are_the_calinski_harabasz_index(data):
    model = LRCMRegressor((1, 2, 5, 9), weights="validity", standardize=False).fit(data.X, data.y)
    index = np.array([0, *(calinski_harabasz_score(data.X, ids) for ids in model.codes_.T[1:])])
    np.testing.assert_allclose(model.weights_, index / index.sum(), rtol=1e-4)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: {"y": d.y * np.nan}, "no labels"),
        (lambda d: {"y": d.y[1:]}, "different lengths: 1500 rows and 1499"),
        (lambda d: {"X": changed(d.X, (700, 3), -np.inf)}, r"infinite value in row 700.*column 3"),
        (lambda d: {"y": changed(d.y, 701, np.inf)}, "infinite value in row 701"),
        (lambda d: {"y": d.y_true, "y_std": changed(d.y_std, 9, -1)}, "negative.*row 9"),
    ],
)
def test_bad_data_is_named_and_keeps_the_last_fit(data, change, message):
    model = LRCMRegressor().fit(data.X, data.y)
    with pytest.raises(InputError, match=message):
        model.fit(**{"X": data.X, "y": data.y} | change(data))
    np.testing.assert_array_equal(model.transduction_, fitted(data.X, data.y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": (10**6,)}, "1000000 clusters in all need"),
        ({"n_clusters": (3000,), "memory_limit": "200MB"}, "at most 1443 clusters"),
        ({"n_clusters": (2, 0)}, "n_clusters"),
        ({"weights": [1, 2]}, "2 weights for 10 partitions"),
        ({"beta": 0}, "beta"),
        ({"gamma": "best"}, "gamma"),
    ],
)
def test_bad_parameters_are_named(data, options, message):
    with pytest.raises(InputError, match=message):
        LRCMRegressor(**options).fit(data.X, data.y)


def test_predict_refuses_other_features_and_infinity(data):
    frame = pd.DataFrame(data.X).add_prefix("x")
    model = LRCMRegressor().fit(frame, data.y)
    np.testing.assert_array_equal(model.predict(frame.iloc[:, ::-1]), model.predict(data.X))
    with pytest.raises(InputError, match=r"other features.*'x3'"):
        model.predict(frame.rename(columns={"x3": "z"}))
    with pytest.raises(InputError, match="9 features"):
        model.predict(data.X[:, 1:])
    with pytest.raises(InputError, match=r"row 900.*'x1'"):
        model.predict(changed(data.X, (900, 1), np.inf))


class CountingStore(WrapperStore):
    reads = Counter()  # noqa: RUF012

    async def get(self, key, prototype, byte_range=None):
        self.reads[key] += key.startswith("c/")
        return await super().get(key, prototype, byte_range)


def test_features_are_read_twice_and_scratch_is_freed(data, tmp_path):
    zarr.create_array(store := MemoryStore(), data=data.X, chunks=(100, 5))
    X = zarr.open_array(CountingStore(store))
    model = LRCMRegressor((2, 3), work_dir=tmp_path, memory_limit=10_000)
    model.fit(X, data.y).fit(X, data.y)
    np.testing.assert_allclose(model.transduction_, fitted(data.X, data.y, n_clusters=(2, 3)))
    assert set(CountingStore.reads.values()) <= {0, 2 * 2}
    assert len(list(tmp_path.iterdir())) == 1
    model.close()
    assert not list(tmp_path.iterdir())


def test_lazy_results_outlive_their_estimator(data, tmp_path):
    model = LRCMRegressor((2, 3), work_dir=tmp_path, memory_limit=10_000)
    result = model.fit(da.from_array(data.X), data.y).transduction_
    del model
    gc.collect()
    np.testing.assert_allclose(result, fitted(data.X, data.y, n_clusters=(2, 3)))


@pytest.mark.parametrize(
    "model", [LRCMRegressor(range(2, 6), weights=np.ones(4)), RBFRegressor(2.0)]
)
def test_a_saved_model_predicts_the_same(data, tmp_path, model):
    model.fit(data.X, data.y, y_std=data.y_std).save(tmp_path / "model.zarr")
    loaded = dwsl.load(tmp_path / "model.zarr")
    np.testing.assert_array_equal(loaded.predict(data.X), model.predict(data.X))
    np.testing.assert_array_equal(loaded.predict_label_std(data.X), model.predict_label_std(data.X))


@pytest.mark.parametrize("use_uncertain", [True, False])
def test_rbf_solves_the_papers_equations(data, use_uncertain):
    X = data.X[:200].astype(float)
    y = data.y[:200]
    s = data.y_std[:200]
    model = RBFRegressor(4.0, use_uncertain=use_uncertain, center=False, standardize=False)
    model.fit(X, y, y_std=s)
    W = rbf_kernel(X, gamma=1 / 32)
    used = ~np.isnan(y) & (use_uncertain | (s == 0))
    system = np.diag(1e-3 + used) + 2e-3 * (np.diag(W.sum(axis=1)) - W)
    expected = np.linalg.solve(system, np.where(used, [y, s], 0).T)
    np.testing.assert_allclose([model.transduction_, model.label_std_], expected.T, atol=1e-6)


def test_rbf_finds_a_bandwidth(data):
    model = RBFRegressor().fit(data.X[:400], data.y[:400])
    assert np.abs(model.predict(data.X[400:]) - data.y_true[400:]).mean() < 0.1


def test_scores_match_scikit_learn_on_the_labelled_rows(data):
    model = LRCMRegressor().fit(data.X, data.y, y_std=data.y_std)
    known = ~np.isnan(data.y)
    y = data.y.astype(float)
    a = model.predict(data.X)
    sigma = model.label_std_
    assert model.score(data.X, y) == pytest.approx(r2_score(y[known], a[known]))
    mae = metrics.mean_absolute_error(da.from_array(y, chunks=99), a)
    assert mae == pytest.approx(mean_absolute_error(y[known], a[known]))
    mwd = metrics.mean_wasserstein_distance(y, a, sigma)
    assert mwd == pytest.approx(np.mean(((a - y) ** 2 + sigma**2)[known]))


def test_the_generator_is_lazy_and_follows_the_paper():
    assert datasets.make_regression(10**10).X.shape == (10**10, 10)
    X, y, y_std, truth = datasets.make_regression(60_000, delta=0.25).compute()
    second = truth > 1.5
    np.testing.assert_allclose(X[second].mean(axis=0), [10] * 8 + [0.5] * 2, atol=0.06)
    np.testing.assert_allclose(X[~second, :8].std(axis=0), 3, atol=0.05)
    assert np.isfinite(y).mean() == pytest.approx(0.2, abs=0.01)
    assert y_std.max() == pytest.approx(0.25 * truth.std(), rel=0.01)
