"""The default estimators and their models, beside the peers that users would pick."""

import sys
from functools import partial

import lightgbm
import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold

from benchmarks.accuracy_regression import rmse, weak_labels
from benchmarks.common import Table, measured, timed
from dwsl import Votes, WeakClassifier, WeakRegressor, datasets, mixing

NEW_ROWS = 50_000
FEW_ROWS = 100_000  # The slower peers run on no more.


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


def cross_validated(X, y, weight=None, **options):
    """LightGBM doing part of dwsl's job: choosing its rounds, and giving held-out predictions."""
    found = lightgbm.cv(
        options | {"verbose": -1},
        lightgbm.Dataset(X, y, weight=weight),
        num_boost_round=1000,
        folds=KFold(5, shuffle=True, random_state=0),
        callbacks=[lightgbm.early_stopping(20, verbose=False)],
        return_cvbooster=True,
    )
    return lambda rows: np.mean(found["cvbooster"].predict(rows), axis=0)


def regression_case(n, d, share):
    """Fits that return their ``predict``, the training rows, new rows, and the error on those."""
    X, truth = friedman(n + NEW_ROWS, d)
    X, new = X[:n], X[n:]
    y, y_std = weak_labels(truth[:n], share / 10, share * 0.9, np.random.default_rng(1))
    known = ~np.isnan(y)
    weight = 1 / (y_std[known] ** 2 + 0.15 * y[known].var())
    labelled = X[known], y[known], weight / weight.mean()
    fits = {
        "dwsl": lambda: WeakRegressor().fit(X, y, y_std=y_std).predict,
        "LightGBM": lambda: LGBMRegressor(verbose=-1).fit(*labelled).predict,
    }
    if n <= FEW_ROWS:
        fits["LightGBM, 5 folds"] = partial(cross_validated, *labelled, objective="regression")
    return fits, X, new, partial(rmse, truth=truth[n:])


def classification_case(n, d, c, model="auto"):
    X, z, truth = datasets.make_classification(n + NEW_ROWS, n_features=d, n_classes=c).compute()
    X, new, z = X[:n], X[n:], z[:n]

    def cleanlab():
        from cleanlab.classification import CleanLearning

        forest = RandomForestClassifier(n_jobs=-1)
        return CleanLearning(forest, find_label_issues_kwargs={"n_jobs": 1}).fit(X, z).predict

    fits = {
        "dwsl": lambda: WeakClassifier(model=model).fit(X, z).predict,
        "LightGBM": lambda: LGBMClassifier(verbose=-1).fit(X, z).predict,
    }
    if n * c <= 2 * FEW_ROWS:
        fits["cleanlab, forest"] = cleanlab
    return fits, X, new, lambda prediction: np.mean(prediction != truth[n:])


CASES = {
    "WeakRegressor, 1e3 x 10": (regression_case, 1000, 10, 1),
    "WeakRegressor, 2e4 x 10": (regression_case, 20_000, 10, 1),
    "WeakRegressor, 1e5 x 64, 10% labelled": (regression_case, 100_000, 64, 0.1),
    "WeakRegressor, 2e4 x 768, 10% labelled": (regression_case, 20_000, 768, 0.1),
    "WeakRegressor, 1e7 x 10, 10% labelled": (regression_case, 10_000_000, 10, 0.1),
    "WeakClassifier, 1e3 x 10, 3 classes": (classification_case, 1000, 10, 3),
    "WeakClassifier, 2e4 x 17, 10 classes": (classification_case, 20_000, 17, 10),
    "WeakClassifier, 2e4 x 64, 100 classes": (classification_case, 20_000, 64, 100),
    "WeakClassifier, 2e6 x 10, 3 classes": (classification_case, 2_000_000, 10, 3),
    "trees, 1e5 x 10, 3 classes": (classification_case, 100_000, 10, 3, "trees"),
}


def measure(fit, X, new, error):
    """Seconds to fit and to predict every row, seconds for the new rows, and the error on them."""
    fit_seconds, predict = timed(fit)
    own_seconds, _ = timed(lambda: predict(X))
    new_seconds, prediction = timed(lambda: predict(new), 2)
    return fit_seconds + own_seconds, new_seconds, error(prediction)


def peers_table():
    header = "dwsl, s", "Peer, s", "Speed-up", "On new rows", "dwsl's error", "Peer's error"
    table = Table("Fit, and predict every row", "Case", "Peer", *header)
    for make, *shape in (regression_case, 5000, 5, 0.5), (classification_case, 500, 5, 3):
        fits, *rows = make(*shape)
        measure(fits["dwsl"], *rows)  # Load the compiled kernels.
    for name, (make, *shape) in CASES.items():
        fits, *rows = make(*shape)
        seconds, new_seconds, error = measure(fits.pop("dwsl"), *rows)
        for peer, fit in fits.items():
            theirs, their_new, their_error = measure(fit, *rows)
            speed_ups = theirs / seconds, their_new / new_seconds
            table.row(name, peer, seconds, theirs, *speed_ups, error, their_error)
    graph_row(table)


def graph_row(table, n=100_000, c=3):
    """Poisson learning labels only the rows of its graph, so those are scored."""
    import graphlearning

    X, _, truth = datasets.make_classification(n, n_classes=c).compute()
    known = np.arange(10 * c)

    def poisson():
        neighbours = graphlearning.weightmatrix.knnsearch(X / X.std(axis=0), 11, method="kdtree")
        graph = graphlearning.weightmatrix.knn(None, 10, knn_data=neighbours)
        return graphlearning.ssl.poisson(graph).fit_predict(known, truth[known])

    z = np.where(np.arange(n) < len(known), truth, np.nan)
    seconds, ours = timed(lambda: WeakClassifier(model="graph").fit(X, z).transduction_)
    theirs, labels = timed(poisson)
    errors = np.mean(ours != truth), np.mean(labels != truth)
    name = "graph, 1e5 x 10, 30 labels"
    table.row(name, "graphlearning", seconds, theirs, theirs / seconds, np.nan, *errors)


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
    elif form == "rules":
        named = np.arange(10, dtype=np.int8) % 5
        fires = [rng.random(n, np.float32) < np.where(truth == k, 0.3, 0.02) for k in named]
        labels = Votes(np.where(np.column_stack(fires), named, np.int8(-1)))
        del fires
    else:
        labels = mixing.noisy(5, 0.7).sample(truth)
    WeakClassifier(unlabeled=-1).fit(data.X, labels).transduction_.sum().compute()


def votes_table():
    table = Table(
        "WeakClassifier on 1e7 rows, with making the data", "Labels", "Seconds", "Peak MB"
    )
    forms = {"single": "One a row", "votes": "3e7 votes of 2,000 annotators", "rules": "10 rules"}
    for form, name in forms.items():
        script = f"from benchmarks.default_speed import fit_many_labels; fit_many_labels({form!r})"
        table.row(name, *measured(sys.executable, "-c", script))
