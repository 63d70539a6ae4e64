"""Labels as they really arrive: crowds, rules, raters, limits and groups."""

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from benchmarks.accuracy_classes import error
from benchmarks.accuracy_regression import coverage, rmse, shuffled_table
from benchmarks.common import Table
from benchmarks.real_data import class_table, split
from dwsl import Votes, WeakClassifier, WeakRegressor


def majority(answers, n_classes, seed):
    """Ties are broken at random, and a row with no answers is -1."""
    counts = (answers[:, :, None] == np.arange(n_classes)).sum(axis=1)
    winner = (counts + 0.5 * np.random.default_rng(seed).random(counts.shape)).argmax(axis=1)
    return np.where(counts.any(axis=1), winner, -1)


def dawid_skene(answers):
    """crowd-kit's labels, and -1 for a row with no answers."""
    from crowdkit.aggregation import DawidSkene

    task, worker = np.nonzero(answers >= 0)
    long = pd.DataFrame({"task": task, "worker": worker, "label": answers[task, worker]})
    labels = DawidSkene(n_iter=100).fit_predict(long)
    return labels.reindex(range(len(answers)), fill_value=-1).to_numpy(int)


def crowd(folder, seed):
    data = np.load(folder / "crowd" / "music_genre.npz")
    X, answers = data["X"], data["answers"]
    voted = majority(answers, 10, seed)
    inferred = dawid_skene(answers)
    model = WeakClassifier(unlabeled=-1, random_state=seed).fit(X, Votes(answers))
    plain = [
        WeakClassifier(method="weak", random_state=seed).fit(X, labels)
        for labels in (voted, inferred)
    ]
    on_test = [error(each.predict(data["X_test"]), data["y_test"]) for each in (model, *plain)]
    return on_test, [error(each, data["y"]) for each in (model.transduction_, voted, inferred)]


def write_rules(X, y, rng):
    """Twenty rules, each the purest leaf of a depth-2 tree on 3 features and 100 rows."""
    rules, c = [], y.max() + 1
    for number in range(20):
        named, best = number % c, (-1, None)
        for _ in range(4):
            columns = rng.choice(X.shape[1], 3, replace=False)
            rows = rng.choice(len(X), 100, replace=False)
            tree = DecisionTreeClassifier(max_depth=2, min_samples_leaf=6, random_state=0).fit(
                X[rows][:, columns], y[rows] == named
            )
            shares = np.where(tree.tree_.children_left < 0, 1 - tree.tree_.value[:, 0, 0], -1)
            best = max(
                best,
                (shares.max(), (named, columns, tree, shares.argmax())),
                key=lambda each: each[0],
            )
        rules.append(best[1])
    return rules


def rules(folder, name, seed):
    from snorkel.labeling.model import LabelModel

    X, y = class_table(folder, name)
    train, test = split(len(y), seed, 6000)
    aside, train, c = train[:400], train[400:], int(y.max() + 1)
    written = write_rules(X[aside], y[aside], np.random.default_rng(seed))
    answers = np.column_stack(
        [
            np.where(tree.apply(X[train][:, columns]) == leaf, named, -1)
            for named, columns, tree, leaf in written
        ]
    )
    snorkel = LabelModel(cardinality=c, verbose=False)
    snorkel.fit(answers, n_epochs=500, seed=seed, progress_bar=False)
    soft = np.where(
        (answers >= 0).any(axis=1, keepdims=True), snorkel.predict_proba(answers), np.nan
    )
    models = (
        WeakClassifier(unlabeled=-1).fit(X[train], Votes(answers)),
        WeakClassifier(unlabeled=-1, method="weak").fit(X[train], majority(answers, c, seed)),
        WeakClassifier().fit(X[train], soft),
    )
    return [error(model.predict(X[test]), y[test]) for model in models]


def raters(folder, seed):
    """Three of 30 raters for each of 2,000 houses."""
    frame, _, truth, _, test = shuffled_table(folder, "california_housing", seed)
    rng, scale = np.random.default_rng(seed), truth.std()
    bias = 0.4 * scale * rng.normal(size=30)
    std = scale * np.exp(rng.uniform(np.log(0.15), 0, 30))
    who = rng.random((2000, 30)).argsort(axis=1)[:, :3]
    answers = truth[:2000, None] + (bias - bias.mean())[who] + std[who] * rng.normal(size=who.shape)
    model = WeakRegressor().fit(
        frame, Votes.from_long(np.arange(2000).repeat(3), who.ravel(), answers.ravel())
    )
    rated = {
        name: model.fitted_results().array(name)[:2000] for name in ("prediction", "lower", "upper")
    }
    ratio = rmse(rated["prediction"], truth[:2000]) / rmse(answers.mean(axis=1), truth[:2000])
    is_inside = (rated["lower"] <= truth[:2000]) & (truth[:2000] <= rated["upper"])
    return ratio, is_inside.mean(), coverage(model, frame[test], truth[test])


def limits(folder, seed):
    frame, _, truth, _, test = shuffled_table(folder, "kepler_rotation", seed)
    y = np.where(np.arange(len(truth)) < 4000, truth, np.nan)
    ours = WeakRegressor().fit(
        frame, np.where(y > 25, np.nan, y), y_lower=np.where(y > 25, 25, np.nan)
    )
    naive = WeakRegressor().fit(frame, np.minimum(y, 25))
    return [rmse(model.predict(frame[test]), truth[test]) for model in (ours, naive)]


def years_table(folder):
    frame = pd.concat(
        pd.read_csv(folder / "gas_turbine" / f"gt_{year}.csv").assign(year=year)
        for year in range(2011, 2016)
    )
    early = frame[frame["year"] < 2014]
    later = frame[frame["year"] >= 2014]
    header = "Estimated RMSE", "RMSE", "Bias", "90% covers", "Rows outside"
    table = Table("Turbine, trained on 2011-13 and applied to 2014-15", "Target", "Groups", *header)
    for target in "CO", "NOX":
        for groups in early["year"], None:
            model = WeakRegressor().fit(early.iloc[:, :9], early[target], groups=groups)
            drift = model.drift(later, later[target])
            found = (drift[key] for key in ("error", "bias", "coverage", "outside"))
            table.row(
                target, "none" if groups is None else "years", model.evaluation_["error"], *found
            )


def run(folder, seeds):
    def averaged(case, *arguments):
        return np.mean([case(folder, *arguments, seed) for seed in range(seeds)], axis=0)

    table = Table("music_genre crowd: error", "Rows", "dwsl", "Majority vote", "Dawid-Skene")
    for name, row in zip(("Test", "Voted on"), averaged(crowd), strict=True):
        table.row(name, *row)
    table = Table("Twenty rules: test error", "Table", "dwsl", "Majority vote", "Snorkel")
    for name in "satimage", "pendigits", "segment":
        table.row(name, *averaged(rules, name))
    header = "RMSE over the raters' mean's", "90% covers, rated rows", "90% covers, new rows"
    Table("Simulated raters", *header).row(*averaged(raters))
    Table("Rotation periods over 25 days as limits: RMSE", "As limits", "As values").row(
        *averaged(limits)
    )
    years_table(folder)
