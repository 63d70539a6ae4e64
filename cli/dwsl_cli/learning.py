"""Commands that fit, apply and score models."""

from typing import Any

import click

from dwsl.jobs.options import Data, Outputs, Runtime
from dwsl_cli import options
from dwsl_cli.options import given, names, take
from dwsl_cli.running import reported


@click.command()
@options.data
@names("--target", required=True, help="The label columns. An empty cell is unlabelled.")
@names("--target-std", "--y-std", help="The labels' standard deviations. Empty means exact.")
@options.columns
@click.option("--method", type=click.Choice(["lrcm"]), default="lrcm", show_default=True)
@click.option(
    "--clusters",
    "--n-clusters",
    "n_clusters",
    type=options.COUNTS,
    help="lrcm: the clusters in each partition. [default: 2-11]",
)
@click.option("--gamma", type=options.AUTO_OR_NUMBER, help="lrcm: the strength of smoothing.")
@click.option("--beta", type=float, help="lrcm: the ridge. [default: 0.001]")
@click.option("--weights", type=options.WORD_OR_NUMBERS, help="lrcm: uniform, validity or numbers.")
@click.option("--center/--no-center", default=None, help="lrcm: shrink to the labels' mean, not 0.")
@click.option("--standardize/--no-standardize", default=None, help="lrcm: scale each feature.")
@options.fit_outputs
@options.runtime
@reported
def regress(**arguments: Any) -> dict[str, Any]:
    """Fit a regressor and predict every row.

    \b
    Example:
      dwsl regress turbine.csv --target CO --exclude NOX -o out.zarr --save model.zarr
    """
    from dwsl.jobs.regress import RegressionLabels, regress

    data, labels = take(Data, arguments), take(RegressionLabels, arguments)
    outputs, runtime = _fit_outputs(arguments), take(Runtime, arguments)
    return regress(data, labels, given(arguments), outputs, runtime)


@click.command()
@click.argument("model")
@options.data
@names("--features", help="The features, if the model's have no names.")
@options.row_id
@options.output
@options.runtime
@reported
def predict(model: str, **arguments: Any) -> dict[str, Any]:
    """Apply a saved model to new rows.

    \b
    Example:
      dwsl predict model.zarr 2014.csv -o 2014.parquet
    """
    from dwsl.jobs.predict import predict

    return predict(model, take(Data, arguments), take(Outputs, arguments), take(Runtime, arguments))


@click.command()
@click.argument("output")
@options.data
@names("--target", required=True, help="The columns of DATA that hold the true values.")
@options.runtime
@reported
def evaluate(output: str, target: tuple[str, ...], **arguments: Any) -> dict[str, Any]:
    """Score an output against true values, row by row.

    A prediction is never scored against the label that it was fitted on.

    \b
    Example:
      dwsl evaluate 2014.parquet 2014.csv --target CO
    """
    from dwsl.jobs.evaluate import evaluate

    return evaluate(output, take(Data, arguments), target, take(Runtime, arguments))


@click.command()
@click.option("--rows", type=click.IntRange(min=1000), default=200_000, show_default=True)
@options.runtime
@reported
def demo(rows: int, random_state: int, **arguments: Any) -> dict[str, Any]:
    """Generate data, fit, predict and score, in a temporary folder.

    \b
    Example:
      dwsl demo
    """
    from dwsl.jobs.demo import demo

    return demo(rows, random_state, take(Runtime, arguments))


def _fit_outputs(arguments: dict[str, Any]) -> Outputs:
    outputs = take(Outputs, arguments)
    if not outputs.output and not outputs.save:
        raise click.UsageError("give -o for the predictions, --save for the model, or both")
    return outputs
