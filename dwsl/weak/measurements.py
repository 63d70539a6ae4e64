"""Regression labels: a value and its standard deviation, on some of the rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dwsl.engine.blocks import Blocks, add_each
from dwsl.engine.inputs import as_rows, per_row
from dwsl.engine.progress import stage
from dwsl.errors import InputError, row_name
from dwsl.features.scan import Moments
from dwsl.features.text import as_floats


@dataclass(frozen=True)
class Measurements:
    """The rows of a block that have any label. Arrays are rows x targets, NaN where unlabelled."""

    rows: np.ndarray
    value: np.ndarray
    std: np.ndarray


@dataclass(frozen=True)
class Targets:
    """All the labels of a regression, aligned with the features and counted."""

    blocks: Blocks
    shape: tuple[int, ...]  # Of one row's labels: () for a 1-D y.
    names: tuple[str, ...] | None
    value: Moments
    std: Moments
    uncertain: np.ndarray
    overlap: np.ndarray  # Targets x targets: the rows on which both are labelled.

    @classmethod
    def read(cls, features: Blocks, y: Any, y_std: Any = None) -> Targets:
        if y is None:
            raise InputError("fit requires y to be passed, but the target y is None")
        labels = as_rows(y)
        if len(labels.shape) > 2 or 0 in labels.shape[1:]:
            raise InputError(f"y must be 1-D, or rows by targets, but has shape {labels.shape}")
        values = labels.aligned(features, "y")
        stds = per_row(y_std, features, "y_std")
        blocks = values.map(_measurements, stds, values.spans)
        with stage("count labels"):
            blocks = blocks if blocks.lazy else blocks.persist()
            targets = cls(
                blocks, labels.shape[1:], labels.names, *blocks.map(_tally).reduce(add_each)
            )
        for j in np.flatnonzero(targets.value.count == 0):
            which = f" for target {targets.names[j] if targets.names else j}"
            raise InputError(
                f"there are no labels{which * bool(targets.shape)}: every value is missing"
            )
        return targets

    def patterns(self) -> list[np.ndarray]:
        """Groups of targets that are labelled on the same rows, and so can share one solve."""
        counts = self.value.count
        first_twin = ((self.overlap == counts) & (self.overlap == counts[:, None])).argmax(axis=1)
        return [np.flatnonzero(first_twin == first) for first in np.unique(first_twin)]


def refuse(bad: np.ndarray, rows: np.ndarray, span: range, problem: str) -> None:
    """Raise for the first true entry of ``bad``, whose rows are ``rows`` of a block."""
    if bad.any():
        row, column = np.argwhere(bad)[0]
        where = f", column {column}" if bad.shape[1] > 1 else ""
        raise InputError(f"{problem} in {row_name(span[rows[row]])}{where}")


def _measurements(y: np.ndarray, y_std: np.ndarray | None, span: range) -> Measurements:
    y = as_floats(y, "y", span)
    present = y == y
    rows = np.flatnonzero(present if y.shape[1] == 1 else present.any(axis=1))
    value = y.take(rows, axis=0).astype(np.float64, copy=False)
    refuse(np.isinf(value), rows, span, "y has an infinite value")
    std = value * 0
    if y_std is not None:
        given = as_floats(y_std, "y_std", span).take(rows, axis=0)
        if given.shape[1] not in (1, value.shape[1]):
            raise InputError(f"y_std has {given.shape[1]} columns, and y has {value.shape[1]}")
        refuse(given < 0, rows, span, "y_std has a negative standard deviation")
        refuse(np.isinf(given + std), rows, span, "y_std has an infinite value")
        std += np.fmax(given, 0)  # A label with no standard deviation is exact.
    return Measurements(rows, value, std)


def _tally(block: Measurements) -> tuple[Any, ...]:
    present = (block.value == block.value).astype(np.float32)
    uncertain = np.count_nonzero(block.std > 0, axis=0)
    overlap = (present.T @ present).astype(np.int64)
    return Moments.of(block.value), Moments.of(block.std), uncertain, overlap
