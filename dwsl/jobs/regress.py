"""Fit a regressor and label every row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dwsl
from dwsl.engine.results import Results
from dwsl.errors import InputError
from dwsl.jobs.dataset import Dataset
from dwsl.jobs.job import Job, Summary
from dwsl.jobs.options import Data, Outputs, Runtime


@dataclass(frozen=True)
class RegressionLabels:
    target: Sequence[str]
    target_std: Sequence[str] = ()


def regress(
    data: Data,
    labels: RegressionLabels,
    parameters: dict[str, Any],
    outputs: Outputs,
    runtime: Runtime = Runtime(),
) -> Summary:
    if len(labels.target_std) not in (0, 1, len(labels.target)):
        raise InputError("give one --target-std for all the targets, or one for each")
    job = Job("regress", {"data": data.data}, outputs, runtime, [data, labels, parameters])
    parameters = {name: value for name, value in parameters.items() if name != "method"}
    model = dwsl.LRCMRegressor(
        **parameters, work_dir=runtime.work_dir, memory_limit=runtime.memory_limit
    )
    with job.running() as stack:
        dataset = Dataset(job, data, [*labels.target, *labels.target_std])
        y, y_std = dataset.labels(labels.target), dataset.labels(labels.target_std)
        stack.enter_context(model).fit(dataset.features(), y, y_std=y_std)
        job.summary |= model.summary_
        job.write(dataset.with_id(by_target(model.fitted_results(), model)))
        job.save(model)
    return job.finished()


def by_target(results: Results, model: Any) -> Results:
    """With several named targets, one column for each, as in ``CO_prediction``."""
    names = model.summary_.get("targets")
    return results.map(partial(_split, names=names)) if names else results


def _split(block: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {f"{name}_{key}": block[key][:, j] for j, name in enumerate(names) for key in block}
