"""LRCMRegressor and the linear classifier beside dask-ml, on the same Zarr stores."""

import dask.array as da
import numpy as np

from benchmarks.classifier_speed import GAP, training_loss
from benchmarks.common import Table, timed
from benchmarks.lrcm_peers import sparse_woodbury
from dwsl import LRCMRegressor, WeakClassifier
from dwsl.jobs.options import Outputs
from dwsl.jobs.synth import synth

N_CLUSTERS = tuple(range(2, 12))
STEPS = {"newton": (2, 3, 5, 10), "lbfgs": (5, 10, 20, 40, 100)}


def lrcm_seconds(store, n):
    from dask_ml.cluster import KMeans

    synth("regression", n, {}, Outputs(store, overwrite=True))
    X, y, y_std = (da.from_zarr(store, name) for name in ("X", "y", "y_std"))

    def ours():
        return LRCMRegressor(N_CLUSTERS).fit(X, y, y_std=y_std).transduction_.compute()

    def peer():
        Z = ((X - X.mean(axis=0)) / X.std(axis=0)).persist()
        fits = (KMeans(k, init="random", max_iter=12, random_state=k).fit(Z) for k in N_CLUSTERS)
        codes = np.column_stack([fit.labels_.compute() for fit in fits])
        return sparse_woodbury(codes, N_CLUSTERS, y.compute(), y_std.compute())

    return timed(ours, 2)[0], timed(peer)[0]


def logistic_seconds(store, n, d):
    """Two classes, which is all that dask-ml fits, at its fastest setting to the same loss."""
    from dask_ml.linear_model import LogisticRegression

    synth("classification", n, {"n_classes": 2, "n_features": d}, Outputs(store, overwrite=True))
    X, y = (da.from_zarr(store, name) for name in ("X", "y"))
    ours, model = timed(lambda: WeakClassifier(method="weak", model="linear", l2=1).fit(X, y), 2)
    rows, labels = da.compute(X, y)
    target = -np.mean(np.log(model.predict_proba(rows)[np.arange(n), labels]))
    fastest = np.inf
    for solver, limits in STEPS.items():
        for steps in limits:
            peer = LogisticRegression(solver=solver, max_iter=steps)
            seconds, _ = timed(lambda peer=peer: peer.fit(X, y))
            loss = training_loss(rows, labels, np.array([peer.coef_]), np.array([peer.intercept_]))
            if loss < target + GAP or seconds > fastest:
                fastest = min(fastest, seconds)
                break
    return ours, fastest


def one_read(store):
    parts = [
        da.from_zarr(store, name).map_blocks(lambda block: block[:1].copy()) for name in ("X", "y")
    ]
    return timed(lambda: da.compute(*parts), 2)[0]


def run(folder):
    header = "Rows", "Features", "dwsl, s", "dask-ml, s", "Speed-up", "One read, s"
    table = Table("Beside dask-ml", "Job", *header)
    store = f"{folder}/data.zarr"
    ours, theirs = lrcm_seconds(store, 2_000_000)
    table.row("WSR-LRCM, K = 2..11", 2_000_000, 10, ours, theirs, theirs / ours, one_read(store))
    for n, d in (10_000_000, 10), (2_000_000, 64):
        ours, theirs = logistic_seconds(store, n, d)
        table.row("Logistic regression", n, d, ours, theirs, theirs / ours, one_read(store))
