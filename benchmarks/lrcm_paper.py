"""The tables of the WSR-LRCM paper. DATA is the folder that holds gas_turbine/gt_2015.csv."""

from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

from benchmarks.common import Table, timed
from dwsl import LRCMRegressor, RBFRegressor, datasets

AS_PRINTED = {"gamma": 1e-3, "beta": 1e-3, "center": False, "standardize": False}
PAPER_SYNTHETIC = {  # (n, noise): the MWD of WSR-LRCM and of WSR-RBF.
    (1000, 0.01): (0.002, 0.007),
    (1000, 0.1): (0.012, 0.017),
    (1000, 0.25): (0.065, 0.070),
    (5000, 0.01): (0.001, 0.004),
    (5000, 0.1): (0.011, 0.014),
    (5000, 0.25): (0.064, 0.067),
    (10_000, 0.01): (0.001, 0.002),
    (10_000, 0.1): (0.011, 0.012),
    (10_000, 0.25): (0.064, 0.065),
    (100_000, 0.01): (0.001, np.nan),
    (1_000_000, 0.01): (0.001, np.nan),
}
PAPER_DELTA = {0.1: (0.012, 0.051), 0.25: (0.017, 0.051), 0.5: (0.038, 0.051)}


def scores(model, X, y, y_std, truth, test):
    """MWD, MAE and seconds. Test rows are in the graph, without their labels."""
    seconds, _ = timed(lambda: model.fit(X, y, y_std=y_std))
    error = (model.transduction_ - truth)[test]
    return np.mean(error**2 + model.label_std_[test] ** 2), np.abs(error).mean(), seconds


def synthetic(model, n, repeats, **options):
    runs = []
    for seed in range(repeats):
        data = datasets.make_regression(n, exact=0.1, uncertain=0.2, random_state=seed, **options)
        X, y, y_std, truth = data.compute()
        test = np.arange(n) >= n * 2 // 3
        model.set_params(random_state=seed)
        runs.append(scores(model, X, np.where(test, np.nan, y), y_std, truth, test))
    return np.mean(runs, axis=0)[0], np.median(runs, axis=0)[2]


def synthetic_tables(repeats):
    header = "As printed", "Defaults", "Paper", "Seconds", "WSR-RBF", "Paper", "Seconds"
    table = Table("MWD on two Gaussians", "Rows", "Noise", *header)
    for (n, noise), (paper, paper_rbf) in PAPER_SYNTHETIC.items():
        printed, seconds = synthetic(LRCMRegressor(**AS_PRINTED), n, repeats, noise=noise)
        default, _ = synthetic(LRCMRegressor(), n, repeats, noise=noise)
        rbf = np.nan, np.nan
        if n <= 10_000:  # It costs n^3, so larger samples, which vary less, are repeated less.
            few = max(1, min(repeats, 10_000_000 // n**2))
            rbf = synthetic(RBFRegressor(**AS_PRINTED), n, few, noise=noise)
        table.row(n, noise, printed, default, paper, seconds, rbf[0], paper_rbf, rbf[1])
    table = Table("MWD by label uncertainty", "Delta", "WSR-LRCM", "Paper", "SSR-RBF", "Paper")
    ssr, _ = synthetic(RBFRegressor(use_uncertain=False, **AS_PRINTED), 1000, min(repeats, 10))
    for delta, (paper, paper_ssr) in PAPER_DELTA.items():
        mwd, _ = synthetic(LRCMRegressor(**AS_PRINTED), 1000, repeats, delta=delta)
        table.row(delta, mwd, paper, ssr, paper_ssr)


def turbine_split(folder, seed):
    """A third for testing; 1% of all rows exact and 10% uncertain."""
    frame = pd.read_csv(folder / "gas_turbine" / "gt_2015.csv")
    X = frame.iloc[:, :9].to_numpy()
    truth = frame["CO"].to_numpy()
    n = len(frame)
    rank = np.random.default_rng(seed).permutation(n) / n
    y = np.where(rank < 0.11, truth, np.nan)
    y_std = np.where((rank >= 0.01) & (rank < 0.11), 0.1 * np.nanstd(y), 0.0)
    return X, y, y_std, truth, rank >= 2 / 3


def supervised(model, X, y, y_std, truth, test, exact_only):
    known = ~np.isnan(y) & ((y_std == 0) | (not exact_only))
    seconds, prediction = timed(lambda: model.fit(X[known], y[known]).predict(X[test]))
    error = prediction - truth[test]
    return np.mean(error**2), np.abs(error).mean(), seconds


def turbine_table(folder, repeats):
    many, nan = range(100, 110), np.nan
    scaled = AS_PRINTED | {"standardize": True}
    forest = RandomForestRegressor(300, random_state=0)
    linear = LinearRegression()
    ssr = RBFRegressor(use_uncertain=False, **scaled)
    methods = {  # How to score it, and the paper's MWD and MAE.
        "WSR-LRCM, defaults": (lambda s: scores(LRCMRegressor(many), *s), 1.85, 0.634),
        "WSR-LRCM, not centred": (lambda s: scores(LRCMRegressor(many, **scaled), *s), 1.85, 0.634),
        "WSR-LRCM, as printed": (
            lambda s: scores(LRCMRegressor(many, **AS_PRINTED), *s),
            1.85,
            0.634,
        ),
        "SSR-RBF": (lambda s: scores(ssr, *s), 5.18, nan),
        "Linear, exact labels": (lambda s: supervised(linear, *s, True), nan, 0.873),
        "Forest, exact labels": (lambda s: supervised(forest, *s, True), nan, 0.774),
        "Forest, all labels": (lambda s: supervised(forest, *s, False), nan, nan),
    }
    table = Table("Gas Turbine CO", "Method", "MWD", "Paper", "MAE", "Paper", "Seconds")
    splits = [turbine_split(folder, seed) for seed in range(min(repeats, 10))]
    for name, (score, paper_mwd, paper_mae) in methods.items():
        mwd, mae, seconds = np.mean([score(split) for split in splits], axis=0)
        table.row(name, mwd, paper_mwd, mae, paper_mae, seconds)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--repeats", default=40, show_default=True)
def main(data, repeats):
    synthetic_tables(repeats)
    turbine_table(data, repeats)


if __name__ == "__main__":
    main()
