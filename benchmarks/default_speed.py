"""The default estimators: fit and predict every row, beside the peers that users would pick."""

import sys

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.ensemble import RandomForestClassifier

from benchmarks.accuracy_regression import lightgbm, peer_prediction, rmse, weak_labels
from benchmarks.common import Table, measured, timed
from dwsl import Votes, WeakClassifier, WeakRegressor, datasets, mixing


def friedman(n, d):
    rng = np.random.default_rng(0)
    X = rng.random((n, d), np.float32)
    signal = (
        10 * np.sin(np.pi * X[:, 0] * X[:, 1])
        + 20 * (X[:, 2] - 0.5) ** 2
        + 10 * X[:, 3]
        + 5 * (X[:, 4] > 0.5)
    )
    return X, signal + rng.normal(size=n)


def regression_rows(n, d, share):
    X, truth = friedman(n, d)
    y, y_std = weak_labels(truth, share / 10, share * 0.9, np.random.default_rng(1))
    runs = {
        "dwsl": lambda: WeakRegressor().fit(X, y, y_std=y_std).held_out_,
        "LightGBM, 200 x 12 leaves": lambda: peer_prediction(lightgbm(), X, y, y_std, X),
        "LightGBM, its defaults": lambda: peer_prediction(
            LGBMRegressor(verbose=-1), X, y, y_std, X
        ),
    }
    return runs, lambda prediction: rmse(prediction, truth)


def classification_rows(n, d, c, model="auto"):
    X, z, truth = datasets.make_classification(n, n_features=d, n_classes=c).compute()
    runs = {
        "dwsl": lambda: WeakClassifier(model=model).fit(X, z).held_out_,
        "LightGBM, its defaults": lambda: LGBMClassifier(verbose=-1).fit(X, z).predict(X),
    }
    if n <= 20_000 and model == "auto":
        from cleanlab.classification import CleanLearning

        forest = RandomForestClassifier(n_jobs=-1)
        runs["cleanlab, forest"] = lambda: (
            CleanLearning(forest, find_label_issues_kwargs={"n_jobs": 1}).fit(X, z).predict(X)
        )
    return runs, lambda prediction: np.mean(prediction != truth)


def graph_rows(n, d, c):
    import graphlearning

    X, _, truth = datasets.make_classification(n, n_features=d, n_classes=c).compute()
    known = np.arange(10 * c)

    def poisson():
        neighbours = graphlearning.weightmatrix.knnsearch(X / X.std(axis=0), 11, method="kdtree")
        graph = graphlearning.weightmatrix.knn(None, 10, knn_data=neighbours)
        return graphlearning.ssl.poisson(graph).fit_predict(known, truth[known])

    z = np.where(np.arange(n) < len(known), truth, np.nan)
    runs = {
        "dwsl": lambda: WeakClassifier(model="graph").fit(X, z).transduction_,
        "graphlearning, Poisson": poisson,
    }
    return runs, lambda prediction: np.mean(prediction != truth)


CASES = {
    "WeakRegressor, 1e3 x 10, all labelled": (regression_rows, 1000, 10, 1),
    "WeakRegressor, 2e4 x 10, all labelled": (regression_rows, 20_000, 10, 1),
    "WeakRegressor, 1e5 x 64, 10% labelled": (regression_rows, 100_000, 64, 0.1),
    "WeakRegressor, 2e4 x 768, 10% labelled": (regression_rows, 20_000, 768, 0.1),
    "WeakRegressor, 1e7 x 10, 10% labelled": (regression_rows, 10_000_000, 10, 0.1),
    "WeakClassifier, 1e3 x 10, 3 classes": (classification_rows, 1000, 10, 3),
    "WeakClassifier, 2e4 x 17, 10 classes": (classification_rows, 20_000, 17, 10),
    "WeakClassifier, 3e4 x 64, 100 classes": (classification_rows, 30_000, 64, 100),
    "WeakClassifier, 4e6 x 10, 3 classes": (classification_rows, 4_000_000, 10, 3),
    "trees, 1e5 x 10, 3 classes": (classification_rows, 100_000, 10, 3, "trees"),
    "graph, 1e5 x 10, 30 labels": (graph_rows, 100_000, 10, 3),
}


def peers_table():
    table = Table(
        "Fit, and predict every row",
        "Case",
        "dwsl, s",
        "Error",
        "Peer",
        "Peer, s",
        "Error",
        "Speed-up",
    )
    for make, *shape in (regression_rows, 500, 5, 0.5), (classification_rows, 500, 5, 3):
        make(*shape)[0]["dwsl"]()  # Load the compiled kernels.
    for name, (make, *shape) in CASES.items():
        runs, error = make(*shape)
        seconds, ours = timed(runs.pop("dwsl"))
        for peer, run in runs.items():
            peer_seconds, theirs = timed(run)
            table.row(
                name,
                seconds,
                error(ours),
                peer,
                peer_seconds,
                error(theirs),
                peer_seconds / seconds,
            )


def fit_many_labels(form, n=10_000_000, annotators=2000):
    data = datasets.make_classification(n, n_classes=5)
    rng = np.random.default_rng(0)
    labels = truth = data.y_true.astype(np.int8).compute()
    if form == "votes":
        who = rng.integers(annotators, size=3 * n, dtype=np.int16)
        is_careless = (
            rng.random(3 * n, np.float32) < np.linspace(0, 0.8, annotators, dtype=np.float32)[who]
        )
        answers = np.where(is_careless, rng.integers(5, size=3 * n, dtype=np.int8), truth.repeat(3))
        labels = Votes.from_long(np.arange(n, dtype=np.int32).repeat(3), who, answers)
        del who, is_careless, answers
    else:
        labels = mixing.noisy(5, 0.7).sample(truth)
    WeakClassifier().fit(data.X, labels).transduction_.sum().compute()


def votes_table():
    table = Table(
        "WeakClassifier on 1e7 rows, with making the data", "Labels", "Seconds", "Peak MB"
    )
    for form, name in ("single", "One a row"), ("votes", "3e7 votes of 2,000 annotators"):
        script = f"from benchmarks.default_speed import fit_many_labels; fit_many_labels({form!r})"
        table.row(name, *measured(sys.executable, "-c", script))
