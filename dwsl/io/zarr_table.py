"""A Zarr group as a table: each array is a column, and a 2-D one is a column of lists."""

import base64
from collections.abc import Sequence
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import zarr

from dwsl.engine import stores
from dwsl.engine.inputs import Rows, as_cells
from dwsl.engine.location import Location
from dwsl.errors import InputError
from dwsl.io import records
from dwsl.io.table import Table

_PACKING = ("_FillValue", "scale_factor", "add_offset")


class ZarrTable(Table):
    """``dwsl convert`` names the columns of ``X``, and they can then be used one by one."""

    def __init__(self, location: Location) -> None:
        self.record = records.read_record(location) or {}
        store = stores.open_store(location)
        found = [("X", store)] if isinstance(store, zarr.Array) else sorted(store.arrays())
        arrays = {
            a.attrs.get("name", name) if self.record else name: a
            for name, a in found
            if a.ndim in (1, 2)
        }
        if lost := set(self.record.get("arrays", ())) - set(arrays):
            raise InputError(f"{location} is damaged: array {min(lost)!r} is missing")
        if not arrays:
            raise InputError(f"{location} holds no 1-D or 2-D arrays")
        self._arrays = arrays
        self._named = arrays["X"].attrs.get("columns", []) if self.record and "X" in arrays else []
        self.title = location.url
        self.names = [*self._named, *(name for name in arrays if name != "X" or not self._named)]
        self.n_rows = (
            arrays["X"].shape[0] if "X" in arrays else mode(a.shape[0] for a in arrays.values())
        )

    def default_features(self) -> list[str]:
        if "features" in self.record:
            return self.record["features"]
        if "X" in self._arrays:
            return self._named or ["X"]
        if any(array.ndim == 2 for array in self._arrays.values()):
            self.find(["X"])
        coordinates = {name for array in self._arrays.values() for name in _dimensions(array)}
        return [name for name in self.names if name not in coordinates]

    def features(self, names: Sequence[str]) -> Rows:
        """Plain arrays where possible, which saves a copy of every block."""
        if set(names) <= set(self._named):
            rows = self._rows("X")
            if list(names) == self._named:
                return Rows(rows.blocks, rows.like, tuple(names))
            positions = [self._named.index(name) for name in names]
            blocks = rows.blocks.map(np.take, indices=positions, axis=1)
            return Rows(blocks, rows.like[:, positions], tuple(names))
        if len(names) == 1 and self._arrays[names[0]].ndim == 2:
            return self._rows(names[0])
        return self.read(names)

    def column(self, name: str) -> Rows:
        return super().column(name) if name in self._named else self._rows(name)

    def read(self, names: Sequence[str]) -> Rows:
        homes = ["X" if name in self._named else name for name in names]
        sources = list(dict.fromkeys(homes))
        layout = {
            name: (sources.index(home), self._named.index(name) if name in self._named else None)
            for name, home in zip(names, homes, strict=True)
        }
        first, *others = parts = [self._rows(source) for source in sources]
        aligned = [
            rows.aligned(first.blocks, name) for rows, name in zip(others, sources[1:], strict=True)
        ]
        like = _as_table(*(rows.like for rows in parts), layout=layout)
        return Rows(first.blocks.map(_as_table, *aligned, layout=layout), like, tuple(names))

    def _rows(self, name: str) -> Rows:
        array = self._arrays[name]
        blocks = stores.array_blocks(array)
        like = np.empty((0, *array.shape[1:]), array.dtype)
        packing = {key: array.attrs[key] for key in _PACKING if key in array.attrs}
        if _dimensions(array) and array.metadata.zarr_format == 2 and array.metadata.fill_value:
            packing["_FillValue"] = array.metadata.fill_value  # Where xarray keeps it in format 2.
        if not packing or like.dtype.kind not in "fiu":
            return Rows(blocks, like)
        return Rows(blocks.map(_unpack, packing=packing), _unpack(like, packing))


def _dimensions(array: zarr.Array) -> Sequence[str]:
    names = getattr(array.metadata, "dimension_names", None)
    return names or array.attrs.get("_ARRAY_DIMENSIONS", ())


def _unpack(values: np.ndarray, packing: dict[str, Any]) -> np.ndarray:
    """Undo the CF conventions, by which xarray stores missing values and scaled integers."""
    fill = packing.get("_FillValue", np.nan)
    if isinstance(fill, str):
        (fill,) = np.frombuffer(base64.b64decode(fill), "<f8")
    if not np.isnan(fill):
        values = np.where(values == fill, np.nan, values)
    if packing.keys() == {"_FillValue"}:
        return values
    return values * packing.get("scale_factor", 1) + packing.get("add_offset", 0)


def _as_table(*arrays: np.ndarray, layout: dict[str, tuple[int, int | None]]) -> pa.Table:
    columns = {
        name: as_cells(arrays[source] if j is None else arrays[source][:, j])
        for name, (source, j) in layout.items()
    }
    return pa.table(columns)
