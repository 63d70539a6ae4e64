"""The record that everything dwsl writes carries: what it is, and how it was made."""

import json
from typing import Any

import dwsl
from dwsl.engine.location import Location
from dwsl.errors import InputError

KEY = "dwsl"
FORMAT_VERSIONS = {"model": 1, "results": 1, "data": 1}

Record = dict[str, Any]


def new_record(kind: str, **fields: Any) -> Record:
    return {"kind": kind, "format": FORMAT_VERSIONS[kind], "dwsl": dwsl.__version__, **fields}


def beside(csv: Location) -> Location:
    """CSV has no place for metadata, so its record is a hidden file."""
    return csv.parent / f".{csv.name}.json"


def read_record(location: Location) -> Record | None:
    """None if dwsl did not write this."""
    try:
        record = _stored_record(location)
    except (FileNotFoundError, ValueError):
        return None
    if record and record["format"] > FORMAT_VERSIONS.get(record["kind"], 0):
        raise InputError(
            f"{location} has format version {record['format']}, from dwsl {record['dwsl']}; "
            "upgrade dwsl to read it"
        )
    return record


def _stored_record(location: Location) -> Record | None:
    if location.is_folder():
        return json.loads((location / "zarr.json").read()).get("attributes", {}).get(KEY)
    if location.name.lower().endswith(".parquet"):
        import pyarrow.parquet as pq

        with location.open() as file:
            return json.loads((pq.read_metadata(file).metadata or {}).get(KEY.encode(), "null"))
    record = json.loads(beside(location).read())
    return record if record.pop("bytes") == location.fs.size(location.url) else None
