"""Saved models: a Zarr group of arrays, with the rest as JSON in its record."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dwsl.engine import stores
from dwsl.engine.location import Location
from dwsl.engine.state import read_state, write_state
from dwsl.errors import InputError
from dwsl.features.encoding import Encoding
from dwsl.io import records
from dwsl.io.publish import Destination

# These describe a machine rather than a model.
_UNSAVED_PARAMETERS = ("work_dir", "memory_limit")


def save_model(estimator: Any, destination: Destination, **provenance: Any) -> None:
    parameters = {
        name: None if isinstance(value, np.random.RandomState) else value
        for name, value in estimator.get_params(deep=False).items()
        if name not in _UNSAVED_PARAMETERS
    }
    with destination.draft() as draft:
        group = stores.create_group(draft)
        state = write_state(
            (parameters, estimator.encoding_, estimator.model_, estimator.diagnostics_), group
        )
        fields = provenance | {"estimator": type(estimator).__name__, "state": state}
        group.attrs[records.KEY] = records.new_record(
            "model", **fields, fit=estimator.full_summary()
        )


def load_model(where: Any, estimator_named: Callable[[str], Any]) -> Any:
    location = Location.of(where)
    record = records.read_record(location)
    if record is None or record["kind"] != "model":
        problem = "is not a dwsl model" if location.exists() else "does not exist"
        raise InputError(f"{location} {problem}; models are written by --save or model.save")
    cls = estimator_named(record["estimator"])
    kind = tuple[dict[str, cls.parameter_type], Encoding, cls.model_type, list[Any]]  # type: ignore[name-defined]
    try:
        parameters, encoding, model, diagnostics = read_state(
            record["state"], kind, stores.open_store(location)
        )
    except KeyError as error:
        raise InputError(f"{location} is damaged: part {error} is missing") from error
    estimator = cls(**parameters)
    estimator.encoding_ = encoding
    estimator.model_ = model
    estimator.summary_ = record["fit"]
    estimator._diagnostics = diagnostics
    return estimator
