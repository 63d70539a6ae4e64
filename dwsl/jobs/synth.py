"""Write generated data."""

from dataclasses import replace
from typing import Any

from dwsl import datasets
from dwsl.jobs.job import Job, Summary
from dwsl.jobs.options import Outputs, Runtime


def synth(
    rows: int,
    options: dict[str, Any],
    outputs: Outputs,
    truth: bool = True,
    runtime: Runtime = Runtime(),
) -> Summary:
    """The record names the features, so that ``y_true`` does not become one by default."""
    job = Job("synth", {}, outputs, runtime, [{"rows": rows, "truth": truth}, options])
    with job.running():
        data = datasets.regression_rows(rows, **options)
        if not truth:
            data = data.map(_without_truth)
        features = [f"x{j}" for j in range(data.like["X"].shape[1])]
        job.summary |= {"rows": rows, "columns": list(data.like)}
        job.write(replace(data, labels={"X": features}), "data", features=features)
    return job.finished()


def _without_truth(block: dict[str, Any]) -> dict[str, Any]:
    return {name: values for name, values in block.items() if name != "y_true"}
