"""Describe a model, an output or a table."""

from dwsl.engine.location import Location
from dwsl.io import records
from dwsl.io.csv import CsvOptions
from dwsl.jobs.job import Job, Summary
from dwsl.jobs.options import Data, Outputs, Runtime


def info(data: Data, runtime: Runtime = Runtime()) -> Summary:
    job = Job("info", {"data": data.data}, Outputs(), runtime)
    source = job.sources["data"]
    record = (
        (records.read_record(Location.of(source.roots[0])) or {}) if len(source.roots) == 1 else {}
    )
    shown = {key: value for key, value in record.items() if key not in ("state", "arrays")}
    if record.get("kind") == "model":
        return {"path": source.title} | {
            key: value for key, value in shown.items() if key != "summary"
        }
    with job.running():
        # No column is converted, so that a table with bad cells can still be looked at.
        table = source.open(CsvOptions(data.encoding, data.decimal, only=[""]), job.workspace)
    return {"path": source.title, "rows": table.n_rows, "columns": table.names} | shown
