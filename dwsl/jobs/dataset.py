"""A job's input table, with each column in its role: feature, id or label."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dwsl.engine.inputs import Rows
from dwsl.engine.results import Results
from dwsl.errors import InputError, listing
from dwsl.features.columns import Category
from dwsl.features.encoding import Encoding
from dwsl.features.names import find_columns
from dwsl.io.csv import CsvOptions
from dwsl.jobs.job import Job
from dwsl.jobs.options import Data


class Dataset:
    def __init__(
        self,
        job: Job,
        data: Data,
        numeric_labels: Sequence[str | None] = (),
        text_labels: Sequence[str | None] = (),
        fitted: Encoding | None = None,
        features: bool = True,
    ) -> None:
        """``fitted`` is a model's encoding, which then says what the features are."""
        self._data, self._fitted = data, fitted
        numeric, text = _given(numeric_labels), _given([*text_labels, data.id])
        self._not_features = [*numeric, *text]
        categories = [c.name for c in (fitted and fitted.columns) or () if isinstance(c, Category)]
        wanted = data.features or (fitted and fitted.names) or ()
        options = CsvOptions(
            data.encoding,
            data.decimal,
            verbatim=[*text, *data.categorical, *categories],
            undecided=numeric,
            unused=data.exclude,
            only=[*wanted, *numeric, *text] if wanted or not features else None,
        )
        self.table = job.sources["data"].open(options, job.workspace)

    def feature_names(self) -> list[str]:
        table, data = self.table, self._data
        if self._fitted and self._fitted.names and not data.features:
            if table.default_features() == ["X"] and table.names != self._fitted.names:
                return ["X"]  # A matrix with no names is matched by position.
            where = f"the model was fitted on other features: {table.title}"
            return find_columns(self._fitted.names, table.names, where)
        taken, excluded = table.find(self._not_features), table.find(data.exclude)
        if leaked := set(table.find(data.features)) & set(taken):
            raise InputError(
                f"{listing(sorted(leaked))} cannot be both a feature and a label or id"
            )
        wanted = table.find(data.features) or table.default_features()
        if names := [name for name in dict.fromkeys(wanted) if name not in {*taken, *excluded}]:
            return names
        raise InputError(f"{table.title} has no columns left to use as features")

    def features(self) -> Rows:
        names = self.feature_names()
        categorical = {
            *self.table.find(self._data.categorical),
            *self.table.record.get("categorical", ()),
        }
        declared = [name for name in names if name in categorical]
        if not declared:
            return self.table.features(names)
        rows = self.table.read(names)
        blocks = rows.blocks.map(_as_categories, names=declared)
        return replace(rows, blocks=blocks, like=_as_categories(rows.like, declared))

    def labels(self, wanted: Sequence[str | None]) -> Rows | None:
        """One column as 1-D rows, several as a table, and none as None."""
        names = self.table.find(_given(wanted))
        if not names:
            return None
        return self.table.column(names[0]) if len(names) == 1 else self.table.read(names)

    def with_id(self, results: Results) -> Results:
        if self._data.id is None:
            return results
        (name,) = self.table.find([self._data.id])
        return results.after(name, self.table.column(name))


def _given(names: Sequence[str | None]) -> list[str]:
    return [name for name in names if name is not None]


def _as_categories(table: pa.Table, names: list[str]) -> Any:
    for name in names:
        cells = table[name].cast(pa.string()).dictionary_encode()
        table = table.set_column(table.column_names.index(name), name, cells)
    return table
