"""WeakClassifier with no arguments, beside its peers on the same labels."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.semi_supervised import LabelSpreading

from benchmarks.common import Table
from benchmarks.real_data import class_table, class_table_names, split
from dwsl import WeakClassifier, mixing

MOST_ROWS = 3000


def error(prediction, truth):
    return np.mean(prediction != truth)


def holds(model, X, truth):
    """Whether the interval reaches the test error, give or take that error's own noise."""
    low, high = model.evaluation_["interval"]
    found = error(model.predict(X), truth)
    margin = np.hypot((high - low) / 2, 1.96 * np.sqrt(found * (1 - found) / len(truth)))
    return abs(found - (low + high) / 2) <= margin


def confusing(c):
    """60% right, 25% the next class, and 15% any class."""
    return mixing.from_matrix(0.6 * np.eye(c) + 0.25 * np.roll(np.eye(c), 1, axis=0) + 0.15 / c)


def cleanlab_around(model, X, z, X_test, seed):
    from cleanlab.classification import CleanLearning

    # cleanlab needs every class to be numbered in a row, and to occur in every fold.
    common = np.bincount(z)[z] >= 5
    classes, codes = np.unique(z[common], return_inverse=True)
    cleaner = CleanLearning(model, seed=seed, find_label_issues_kwargs={"n_jobs": 1})
    cleaner.fit(X[common], codes)
    quality = np.zeros(len(z))
    quality[common] = cleaner.get_label_issues()["label_quality"]
    return classes[cleaner.predict(X_test)], quality


def noisy_labels(X, y, train, test, seed):
    z = confusing(y.max() + 1).sample(y[train], seed)
    model = WeakClassifier().fit(X[train], z)
    wrong = z != y[train]
    peers = LogisticRegression(max_iter=300), RandomForestClassifier(random_state=seed)
    runs = [(model.predict(X[test]), model.label_quality_)]
    runs += [cleanlab_around(peer, X[train], z, X[test], seed) for peer in peers]
    errors = [error(prediction, y[test]) for prediction, _ in runs]
    precisions = [average_precision_score(wrong, -quality) for _, quality in runs]
    ignoring = error(WeakClassifier(method="weak").fit(X[train], z).predict(X[test]), y[test])
    return [*errors, ignoring, *precisions, model.evaluation_["error_if_noise_is_random"]]


def candidate_sets(X, y, train, test, seed):
    c, row = int(y.max() + 1), []
    for mix in mixing.ipl(c, 0.7, 0.3), mixing.quasi_ipl(c, 0.3):
        z = mix.sample(y[train], seed)
        paper = WeakClassifier(mix, method="pinv", loss="brier", model="linear", solver="gd")
        model = WeakClassifier(mix).fit(X[train], z)
        row += [error(each.predict(X[test]), y[test]) for each in (model, paper.fit(X[train], z))]
        row += [model.evaluation_["error"], holds(model, X[test], y[test])]
    return row


def five_a_class(X, y, train, test, seed):
    import graphlearning

    rows = np.concatenate([train, test])
    X, y = X[rows], y[rows]
    known = np.concatenate([np.flatnonzero(y[: len(train)] == k)[:5] for k in np.unique(y)])
    z, hidden = np.full(len(y), -1), slice(len(train), None)
    z[known] = y[known]
    classes, codes = np.unique(y[known], return_inverse=True)
    apart = X + 1e-6 * np.random.default_rng(seed).normal(size=X.shape)  # It divides by distances.
    neighbours = graphlearning.weightmatrix.knnsearch(apart, 11, method="kdtree")
    graph = graphlearning.weightmatrix.knn(None, 10, knn_data=neighbours)
    predictions = (
        WeakClassifier(unlabeled=-1).fit(X, z).transduction_,
        LabelSpreading("knn", n_neighbors=10, alpha=0.8, max_iter=200).fit(X, z).transduction_,
        classes[
            graphlearning.ssl.poisson(graph, solver="gradient_descent").fit_predict(known, codes)
        ],
    )
    return [error(prediction[hidden], y[hidden]) for prediction in predictions]


def clean_labels(X, y, train, test, seed):
    model = WeakClassifier().fit(X[train], y[train])
    peer = HistGradientBoostingClassifier(random_state=seed).fit(X[train], y[train])
    return [
        *(error(each.predict(X[test]), y[test]) for each in (model, peer)),
        model.evaluation_["error"],
    ]


CASES = {
    "Noisy labels, matrix unknown": (
        noisy_labels,
        [
            "dwsl",
            "cleanlab logistic",
            "cleanlab forest",
            "Ignoring the noise",
            "AP dwsl",
            "AP logistic",
            "AP forest",
            "dwsl's estimate",
        ],
    ),
    "Candidate sets": (
        candidate_sets,
        [
            "ipl dwsl",
            "ipl Mproper",
            "dwsl's estimate",
            "Holds",
            "quasi_ipl dwsl",
            "quasi_ipl Mproper",
            "dwsl's estimate",
            "Holds",
        ],
    ),
    "Five labels a class": (five_a_class, ["dwsl", "LabelSpreading", "Poisson"]),
    "Clean labels": (clean_labels, ["dwsl", "HistGradientBoosting", "dwsl's estimate"]),
}


def run(folder, seeds):
    for title, (case, header) in CASES.items():
        table = Table(f"{title}: test error", "Table", *header)
        rows = []
        for name in class_table_names(folder):
            X, y = class_table(folder, name)
            runs = [case(X, y, *split(len(y), seed, MOST_ROWS), seed) for seed in range(seeds)]
            rows.append(np.mean(runs, axis=0))
            table.row(name, *rows[-1])
        table.row("**Mean**", *np.mean(rows, axis=0))
        rows = np.array(rows)
        if case is noisy_labels:
            print(f"\nThe better cleanlab on each table: {rows[:, 1:3].min(axis=1).mean():.3f}.")
        estimates = [j for j, name in enumerate(header) if name == "dwsl's estimate"]
        errors = [j for j, name in enumerate(header) if name.endswith("dwsl") and name[:2] != "AP"]
        if estimates:
            print(
                "\nThe estimate is off by "
                f"{np.abs(rows[:, estimates] - rows[:, errors]).mean():.3f} on average."
            )
