"""The experiment of the virtual-labels paper. DATA is the folder that holds openml/."""

import itertools
from pathlib import Path

import click
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats
from sklearn.model_selection import ShuffleSplit

from benchmarks.common import Table
from benchmarks.real_data import class_table, class_table_names
from dwsl import InputError, WeakClassifier, mixing

ALPHAS = (0.9, 0.7, 0.5, 0.4)
SCENARIOS = {
    "noisy": mixing.noisy,
    "random_noise": mixing.random_noise,
    "random_weak": mixing.random_weak,
    "ipl": lambda c, alpha: mixing.ipl(c, alpha, 1 - alpha),
    "quasi_ipl": lambda c, alpha: mixing.quasi_ipl(c, 1 - alpha),
}
METHODS = ("pinv", "quasi_ipl", "weak", "osl", "proper", "convex", "forward")
CLAIMS = (
    ("clean", "pinv"),
    ("pinv", "weak"),
    ("pinv", "quasi_ipl"),
    ("quasi_ipl", "weak"),
    ("weak", "osl"),
    ("proper", "pinv"),
    ("forward", "pinv"),
)


def table_errors(folder, name, model, splits, most_rows):
    X, y = class_table(folder, name)
    c, records = int(y.max() + 1), []
    mixes = {
        (scenario, alpha): make(c, alpha)
        for scenario, make in SCENARIOS.items()
        for alpha in ALPHAS
    }
    for seed, (train, test) in enumerate(
        ShuffleSplit(splits, test_size=0.3, random_state=0).split(X)
    ):
        train, test = train[:most_rows], test[:1000]

        def error(z, method, mix=None, train=train, test=test, seed=seed):
            loss = "log" if method in ("convex", "forward") else "brier"
            fit = WeakClassifier(
                mix,
                method=method,
                loss=loss,
                model=model,
                solver="gd",
                l2=0,
                classes=range(c),
                random_state=seed,
            )
            try:
                return np.mean(fit.fit(X[train], z).predict(X[test]) != y[test])
            except InputError as problem:  # A fit that diverges is no better than guessing.
                return 1 - 1 / c if "diverged" in str(problem) else np.nan

        clean = error(y[train], "weak")
        for (scenario, alpha), mix in mixes.items():
            z = mix.sample(y[train], seed)
            key = {"table": name, "model": model, "scenario": scenario, "alpha": alpha}
            records.append(
                key | {"clean": clean} | {method: error(z, method, mix) for method in METHODS}
            )
    return records


def draw_figure(means, path):
    from matplotlib.figure import Figure

    figure = Figure((15, 6), layout="constrained")
    panels = figure.subplots(2, len(ALPHAS), sharey=True, sharex=True)
    for axes, (model, alpha) in zip(
        panels.flat, itertools.product(("linear", "mlp"), ALPHAS), strict=True
    ):
        panel = means.loc[model, alpha].loc[list(SCENARIOS)]
        panel.plot.bar(
            ax=axes,
            width=0.85,
            legend=False,
            rot=20,
            title=f"{model}, alpha = {alpha}",
            xlabel="",
            ylabel="test error",
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=70)


def print_tests(errors):
    table = Table(
        "One-sided Wilcoxon p-values that the first has less error",
        "Model",
        "Alpha",
        *(f"{a} < {b}" for a, b in CLAIMS),
    )
    for (model, alpha), rows in errors.groupby(["model", "alpha"]):
        # Scenarios of one table are not independent, so each table is one pair.
        gaps = [(rows[a] - rows[b]).groupby("table").mean() for a, b in CLAIMS]
        table.row(
            model, alpha, *(f"{stats.wilcoxon(gap, alternative='less').pvalue:.1g}" for gap in gaps)
        )


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--splits",
    type=(int, int),
    default=(2, 1),
    show_default=True,
    help="For the linear model and the network.",
)
@click.option(
    "--most-rows",
    type=(int, int),
    default=(3000, 400),
    show_default=True,
    help="Training rows, likewise.",
)
@click.option("--figure", default="virtual-labels.png", show_default=True)
def main(data, splits, most_rows, figure):
    settings = zip(("linear", "mlp"), splits, most_rows, strict=True)
    tasks = [
        delayed(table_errors)(data, name, *each)
        for each in settings
        for name in class_table_names(data)
    ]
    records = pd.DataFrame(itertools.chain(*Parallel(n_jobs=-1)(tasks)))
    errors = records.groupby(["model", "alpha", "scenario", "table"]).mean()
    means = errors.groupby(["model", "alpha", "scenario"]).mean()
    table = Table("Mean test error", "Model", "Alpha", "Scenario", *means.columns)
    for key, row in means.iterrows():
        table.row(*key, *row)
    print_tests(errors)
    draw_figure(means, figure)


if __name__ == "__main__":
    main()
