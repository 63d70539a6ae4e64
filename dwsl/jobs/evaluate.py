"""Score an output against true values, but never against the labels that it was fitted on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from dwsl import metrics
from dwsl.engine.inputs import Rows, as_cells
from dwsl.errors import InputError
from dwsl.features.names import plain_name
from dwsl.features.text import BLANKS, as_floats, tidy
from dwsl.io.csv import CsvOptions
from dwsl.io.sources import Source
from dwsl.io.table import Table
from dwsl.jobs.dataset import Dataset
from dwsl.jobs.job import Job, Summary
from dwsl.jobs.options import Data, Outputs, Runtime


def evaluate(
    output: str, data: Data, targets: Sequence[str], runtime: Runtime = Runtime()
) -> Summary:
    """Rows that had a label in the fit are left out."""
    job = Job("evaluate", {"output": [output], "data": data.data}, Outputs(), runtime)
    with job.running():
        predicted = job.sources["output"].open(CsvOptions(decimal="."), job.workspace)
        if predicted.record.get("kind") == "model":
            raise InputError(f"{output} is a model; evaluate the output of `dwsl predict`")
        truth = Dataset(job, data, targets, features=False)
        if predicted.n_rows != truth.table.n_rows:
            raise InputError(
                f"{output} has {predicted.n_rows} rows and {truth.table.title} has "
                f"{truth.table.n_rows}; they are compared row by row"
            )
        scores = {target: _scores(job, predicted, truth, target) for target in targets}
        job.summary |= scores if len(targets) > 1 else scores[targets[0]]
    return job.finished()


def _scores(job: Job, predicted: Table, truth: Dataset, target: str) -> dict[str, Any]:
    names = {plain_name(name): name for name in predicted.names}
    prefix = "" if "prediction" in names else f"{target}_"
    prediction = predicted.column(*predicted.find([f"{prefix}prediction"]))
    if fitted := _fitted_labels(job, predicted, target):
        blocks = prediction.blocks
        hidden = blocks.map(_unless_labelled, fitted.aligned(blocks, "the labels"), blocks.spans)
        prediction = Rows(hidden, np.empty(0))
    std_name = names.get(plain_name(f"{prefix}label_std"))
    label_std = predicted.column(std_name) if std_name else None
    try:
        return metrics.regression_scores(truth.labels([target]), prediction, label_std)
    except metrics.NothingToScore as error:
        raise InputError(
            f"every value of {target!r} was a label in the fit, so none can score it; "
            "give true values for other rows"
        ) from error


def _fitted_labels(job: Job, predicted: Table, target: str) -> Rows | None:
    record = predicted.record
    if record.get("command") != "regress":
        return None
    options, described = record["options"], record["inputs"]["data"]
    same = [name for name in options["target"] if plain_name(name) == plain_name(target)]
    name = (same or options["target"])[0]
    try:
        source = Source.find(described["paths"])
    except InputError as error:
        raise InputError(
            f"the rows that were labelled in the fit cannot be told apart: {error}"
        ) from error
    csv = CsvOptions(options["encoding"], options["decimal"], verbatim=[name], only=[name])
    table = source.open(csv, job.workspace)
    return table.column(*table.find([name]))


def _unless_labelled(prediction: Any, labels: Any, span: range) -> np.ndarray:
    labelled = pc.is_valid(tidy(as_cells(labels), BLANKS)).to_numpy()
    return np.where(labelled, np.nan, as_floats(prediction, "prediction", span)[:, 0])
