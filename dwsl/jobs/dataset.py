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

ROW = "row"  # The column of a label file that numbers the rows of data that has no id.


class Dataset:
    def __init__(
        self,
        job: Job,
        data: Data,
        numeric_labels: Sequence[str] = (),
        text_labels: Sequence[str] = (),
        fitted: Encoding | None = None,
        features: bool = True,
    ) -> None:
        """``fitted`` is a model's encoding, which then says what the features are."""
        self._data, self._fitted = data, fitted
        text = [*text_labels, *filter(None, [data.id])]
        self._not_features = [*numeric_labels, *text]
        categories = [c.name for c in (fitted and fitted.columns) or () if isinstance(c, Category)]
        wanted = data.features or (fitted and fitted.names) or ()
        self.csv_options = CsvOptions(
            data.encoding,
            data.decimal,
            verbatim=text,
            undecided=[*numeric_labels, *data.categorical, *categories],
            unused=data.exclude,
            only=[*wanted, *self._not_features] if wanted or not features else None,
        )
        self.table = job.sources["data"].open(self.csv_options, job.workspace)
        if self.table.skipped.count:
            job.summary["empty_rows_skipped"] = self.table.skipped.count

    def feature_names(self) -> list[str]:
        table, data = self.table, self._data
        if self._fitted and self._fitted.names and not data.features:
            if table.default_features() == ["X"] and self._fitted.names != ["X"]:
                return ["X"]  # A matrix with no names is matched by position.
            return find_columns(
                self._fitted.names,
                table.names,
                f"the model was fitted on other features: {table.title}",
            )
        taken = table.find(list(filter(table.has, self._not_features)))
        excluded = table.find(data.exclude)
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
        if not (declared := [name for name in names if name in categorical]):
            return self.table.features(names)
        rows = self.table.read(names)
        return replace(
            rows,
            blocks=rows.blocks.map(_as_categories, names=declared),
            like=_as_categories(rows.like, declared),
        )

    def with_id(self, results: Results) -> Results:
        if self._data.id is None or (self._data.id == ROW and not self.table.has(ROW)):
            return results
        (name,) = self.table.find([self._data.id])
        return results.after(name, self.table.column(name))


def _as_categories(table: pa.Table, names: list[str]) -> Any:
    for name in names:
        cells = table[name].cast(pa.string()).dictionary_encode()
        table = table.set_column(table.column_names.index(name), name, cells)
    return table
