"""Apply a saved model to new rows."""

import dwsl
from dwsl.jobs.dataset import Dataset
from dwsl.jobs.job import Job, Summary
from dwsl.jobs.options import Data, Outputs, Runtime
from dwsl.jobs.regress import by_target


def predict(model: str, data: Data, outputs: Outputs, runtime: Runtime = Runtime()) -> Summary:
    estimator = dwsl.load(model)
    job = Job("predict", {"model": [model], "data": data.data}, outputs, runtime, [data])
    with job.running():
        dataset = Dataset(job, data, fitted=estimator.encoding_)
        results = by_target(estimator.results(dataset.features()), estimator)
        job.summary |= {"rows": dataset.table.n_rows, "features": dataset.feature_names()}
        job.write(dataset.with_id(results))
    return job.finished()
