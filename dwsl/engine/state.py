"""Dataclasses of arrays as JSON and a Zarr group, with no pickle.

Reading is driven by type annotations, so a file can never name a class to be imported. Class and
field names are therefore part of the stored format.
"""

import dataclasses
import types
import typing
from typing import Any

import numpy as np
import zarr

from dwsl.engine import stores


def write_state(value: Any, group: zarr.Group) -> Any:
    """Store the arrays in ``group``, and return the rest as JSON values."""
    arrays: list[np.ndarray] = []
    tree = _encode(value, arrays)
    for number, array in enumerate(arrays):
        stores.create_array(group, str(number), array, (len(array),))[...] = array
    return tree


def read_state(tree: Any, kind: Any, group: zarr.Group) -> Any:
    """The inverse of ``write_state``, for a value annotated as ``kind``."""
    options = (
        typing.get_args(kind)
        if typing.get_origin(kind) in (types.UnionType, typing.Union)
        else (kind,)
    )
    if isinstance(tree, list):
        sequences = (each for each in options if typing.get_origin(each) in (tuple, list))
        kind = next(sequences, list[Any])
        items = [each for each in typing.get_args(kind) if each is not ...]
        kinds = items * len(tree) if len(items) == 1 else items
        values = (read_state(*pair, group) for pair in zip(tree, kinds, strict=True))
        return typing.get_origin(kind)(values)
    if not isinstance(tree, dict):
        return tree
    if "array" in tree:
        array = group[tree["array"]]
        return stores.read_rows(range(array.shape[0]), array).astype(tree["dtype"], copy=False)
    if "float" in tree:
        return float(tree["float"])
    if "items" in tree:
        key_kind, value_kind = (
            typing.get_args(kind) if typing.get_origin(kind) is dict else (Any, Any)
        )
        return {
            read_state(k, key_kind, group): read_state(v, value_kind, group)
            for k, v in tree["items"]
        }
    (cls,) = (each for each in options if getattr(each, "__name__", None) == tree["class"])
    hints = typing.get_type_hints(cls)
    return cls(**{name: read_state(v, hints[name], group) for name, v in tree["fields"].items()})


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": str(len(arrays) - 1), "dtype": value.dtype.str}
    if dataclasses.is_dataclass(value):
        fields = {
            f.name: _encode(getattr(value, f.name), arrays) for f in dataclasses.fields(value)
        }
        return {"class": type(value).__name__, "fields": fields}
    if isinstance(value, dict):
        return {"items": _encode(list(value.items()), arrays)}
    if isinstance(value, tuple | list | range):
        return [_encode(item, arrays) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return {"float": str(value)} if isinstance(value, float) and not np.isfinite(value) else value
