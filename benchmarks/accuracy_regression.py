"""WeakRegressor with no arguments, beside its peers on the same labels."""

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.datasets import make_swiss_roll
from sklearn.ensemble import (
    ExtraTreesRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)

from benchmarks.common import Table, geometric_mean
from benchmarks.lrcm_paper import turbine_split
from benchmarks.real_data import (
    REGRESSION_OTHERS,
    REGRESSION_TEN,
    WITH_ERRORS,
    regression_table,
    split,
)
from dwsl import WeakRegressor


def rmse(prediction, truth):
    return np.sqrt(np.mean((prediction - truth) ** 2))


def coverage(model, X, truth):
    lower, upper = model.predict_interval(X)
    return np.mean((lower <= truth) & (truth <= upper))


def lightgbm(seed=0):
    options = {"num_leaves": 12, "subsample": 0.7, "subsample_freq": 1, "verbose": -1}
    return LGBMRegressor(n_estimators=200, learning_rate=0.03, random_state=seed, **options)


def extra_trees(seed, leaf=3):
    return ExtraTreesRegressor(100, min_samples_leaf=leaf, random_state=seed, n_jobs=-1)


def peer_prediction(peer, X, y, y_std, X_test):
    known = ~np.isnan(y)
    weight = 1 / (y_std[known] ** 2 + 0.15 * y[known].var())
    return peer.fit(X[known], y[known], sample_weight=weight / weight.mean()).predict(X_test)


def weak_labels(truth, exact, noisy, rng):
    """The first rows are exact, and the next have known noise of 0.1 to 1 standard deviations."""
    place = np.arange(len(truth)) / len(truth)
    y_std = np.where(place < exact, 0, rng.uniform(0.1, 1, len(truth)) * truth.std())
    return np.where(
        place < exact + noisy, truth + y_std * rng.normal(size=len(truth)), np.nan
    ), y_std


def shuffled_table(folder, name, seed):
    """A DataFrame, the same as numbers, the target, its errors, and the test rows."""
    frame, truth, errors = regression_table(folder, name)
    train, test = split(len(truth), seed)
    rows = np.concatenate([train, test])
    frame = frame.iloc[rows]
    errors = None if errors is None else errors[rows]
    return (
        frame,
        pd.get_dummies(frame).to_numpy(float),
        truth[rows],
        errors,
        slice(len(train), None),
    )


def protocol(folder, name, seed, exact, noisy):
    frame, X, truth, _, test = shuffled_table(folder, name, seed)
    y, y_std = weak_labels(truth, exact, noisy, np.random.default_rng([seed, 1]))
    model = WeakRegressor().fit(frame, y, y_std=y_std)
    peers = [
        peer_prediction(peer, X, y, y_std, X[test]) for peer in (lightgbm(seed), extra_trees(seed))
    ]
    errors = [
        rmse(each, truth[test]) / truth.std() for each in (model.predict(frame[test]), *peers)
    ]
    estimate = model.evaluation_["error"] / truth.std()
    return *errors, coverage(model, frame[test], truth[test]), estimate


def protocol_table(folder, seeds, title, names, exact=0.01, noisy=0.1):
    header = (
        "dwsl",
        "LightGBM",
        "Extra trees",
        "To the better peer",
        "90% covers",
        "Estimate / true",
    )
    table = Table(f"{title}: RMSE over sd(y)", "Table", *header)
    rows = []
    for name in names:
        ours, boosted, extra, covered, estimate = np.mean(
            [protocol(folder, name, seed, exact, noisy) for seed in range(seeds)], axis=0
        )
        rows.append([ours, boosted, extra, ours / min(boosted, extra), covered, estimate / ours])
        table.row(name, *rows[-1])
    means = [geometric_mean(column) for column in np.transpose(rows)]
    table.row("**Geometric mean**", *means)
    off = np.mean([abs(row[5] - 1) for row in rows])
    print(f"\nTo LightGBM: {means[0] / means[1]:.3f}. The estimate is off by {off:.1%} on average.")


def turbine(folder, seed):
    X, y, y_std, truth, test = turbine_split(folder, seed)
    ours = WeakRegressor().fit(X, y, y_std=y_std).predict(X[test])
    known = ~np.isnan(y)
    forest = RandomForestRegressor(300, random_state=seed, n_jobs=-1).fit(X[known], y[known])
    return [np.abs(each - truth[test]).mean() for each in (ours, forest.predict(X[test]))]


def swiss_roll(seed):
    X, truth = make_swiss_roll(20_000, noise=0.1, random_state=seed)
    y = np.where(np.arange(len(X)) < 40, truth, np.nan)
    ours = WeakRegressor().fit(X, y).transduction_
    peer = extra_trees(seed, leaf=1).fit(X[:40], y[:40]).predict(X)
    return [rmse(each[40:], truth[40:]) / truth.std() for each in (ours, peer)]


def real_errors(folder, name, seed):
    """A tenth of the rows are labelled. Test labels are noisy too, which widens their interval."""
    frame, _, y, errors, test = shuffled_table(folder, name, seed)
    labels = np.where(np.arange(len(y)) < len(y) // 10, y, np.nan)
    plain, informed = (WeakRegressor().fit(frame, labels, y_std=s) for s in (None, errors))
    report = informed.drift(frame[test], y[test], y_std=errors[test])
    return *(rmse(m.predict(frame[test]), y[test]) / y.std() for m in (informed, plain)), report[
        "coverage"
    ]


def clean(folder, name, seed):
    frame, X, truth, _, test = shuffled_table(folder, name, seed)
    train = slice(test.start)
    model = WeakRegressor().fit(frame[train], truth[train])
    peer = HistGradientBoostingRegressor(random_state=seed).fit(X[train], truth[train])
    predictions = model.predict(frame[test]), peer.predict(X[test])
    return [rmse(each, truth[test]) / truth.std() for each in predictions]


def run(folder, seeds):
    def averaged(case, *arguments):
        return np.mean([case(*arguments, seed) for seed in range(seeds)], axis=0)

    protocol_table(folder, seeds, "1% exact and 10% noisy labels", REGRESSION_TEN)
    protocol_table(folder, seeds, "0.2% exact and 2% noisy labels", REGRESSION_TEN, 0.002, 0.02)
    protocol_table(folder, seeds, "Other tables", REGRESSION_OTHERS)
    table = Table("Two special cases", "Case", "dwsl", "Peer")
    on_papers_splits = np.mean([turbine(folder, seed) for seed in range(10)], axis=0)
    table.row("Gas Turbine CO, MAE over 10 splits (random forest)", *on_papers_splits)
    table.row("Swiss roll, RMSE over sd(y) (extra trees)", *averaged(swiss_roll))
    table = Table(
        "Real label errors: RMSE over sd(y)", "Table", "With y_err", "Without", "90% covers"
    )
    for name in WITH_ERRORS:
        table.row(name, *averaged(real_errors, folder, name))
    table = Table("Clean labels: RMSE over sd(y)", "Table", "dwsl", "HistGradientBoosting")
    rows = []
    for name in REGRESSION_TEN:
        rows.append(averaged(clean, folder, name))
        table.row(name, *rows[-1])
    table.row("**Geometric mean**", *map(geometric_mean, np.transpose(rows)))
