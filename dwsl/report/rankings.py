"""The few rows of an output that deserve attention, found in one pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dwsl.engine.inputs import Rows
from dwsl.features.text import as_floats

SHOWN_ROWS = 20
ROW = "\0row"  # No column of a user's can have this name.


@dataclass(frozen=True)
class Ranking:
    """Rows with the lowest ``sign * column``, among the labelled rows or among the others."""

    column: str
    sign: int
    quality: str | None  # The column that is NaN on unlabelled rows. Without it, all rows are.
    labelled: bool

    def __call__(self, table: pa.Table, span: range) -> list[tuple[float, int, dict[str, Any]]]:
        key = self.sign * as_floats(table[self.column], self.column, span)[:, 0]
        is_labelled = (
            ~np.isnan(as_floats(table[self.quality], self.quality, span)[:, 0])
            if self.quality
            else np.zeros(len(span), bool)
        )
        rows = np.flatnonzero(is_labelled == self.labelled)
        if len(rows) > SHOWN_ROWS:
            rows = rows[np.argpartition(key[rows], SHOWN_ROWS)[:SHOWN_ROWS]]
        return list(
            zip(
                key[rows].tolist(),
                (rows + span.start).tolist(),
                table.take(rows).to_pylist(),
                strict=True,
            )
        )


def top_rows(output: Rows, rankings: list[Ranking]) -> list[list[dict[str, Any]]]:
    def rank(table: pa.Table, span: range) -> list[Any]:
        return [ranking(table, span) for ranking in rankings]

    def merge(left: list[Any], right: list[Any]) -> list[Any]:
        return [sorted(a + b)[:SHOWN_ROWS] for a, b in zip(left, right, strict=True)]

    found = output.blocks.map(rank, output.blocks.spans).reduce(merge)
    return [[{ROW: row} | cells for _, row, cells in sorted(each)] for each in found]
