"""Mixing by a matrix that lists every label."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from dwsl.errors import InputError
from dwsl.stored import stored
from dwsl.weak.mixing import LEAST_SINGULAR_RATIO, Mixing


@stored("MatrixMixing")
@dataclass(frozen=True, eq=False)
class MatrixMixing(Mixing):
    matrix: np.ndarray
    patterns: np.ndarray | None = None
    classes: tuple[Any, ...] | None = None
    labels: tuple[Any, ...] | None = None  # Names of single labels that are not just the classes.

    @property
    def n_classes(self) -> int:
        return self.matrix.shape[1]

    @property
    def takes_sets(self) -> bool:
        return self.patterns is not None

    @property
    def label_names(self) -> tuple[Any, ...]:
        return self.labels or super().label_names

    def require_identifiable(self) -> None:
        if (rank := self._rank) < self.n_classes:
            raise InputError(
                f"the mixing matrix cannot identify the classes: its rank is {rank}, and there are "
                f"{self.n_classes}, so different classes give the same labels"
            )

    def log_likelihood_of(self, given: np.ndarray) -> np.ndarray:
        return self._log_matrix[self._rows_of(given)]

    def _left_inverse_of(self, given: np.ndarray, weighted: bool) -> np.ndarray:
        return (self._proper if weighted else self._pinv)[self._rows_of(given)]

    def _draw(self, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # With class k's cumulative probabilities shifted to start at k, one search serves all.
        steps = (np.minimum(self.matrix.cumsum(axis=0), 1) + np.arange(self.n_classes)).T.ravel()
        found = np.searchsorted(steps, classes + rng.random(len(classes)), side="right")
        rows = np.minimum(found - classes * len(self.matrix), len(self.matrix) - 1)
        return rows if self.patterns is None else self.patterns[rows]

    def _rows_of(self, given: np.ndarray) -> np.ndarray:
        """A set that is not listed gets the row after the last, which is impossible."""
        if self.patterns is None:
            return given
        order, keys = self._sorted_patterns
        places = np.minimum(np.searchsorted(keys, wanted := _keys(given)), len(keys) - 1)
        return np.where(keys[places] == wanted, order[places], len(keys))

    @cached_property
    def _sorted_patterns(self) -> tuple[np.ndarray, np.ndarray]:
        keys = _keys(np.asarray(self.patterns))
        order = np.argsort(keys)
        return order, keys[order]

    @cached_property
    def _rank(self) -> int:
        return int(np.linalg.matrix_rank(self.matrix, rtol=LEAST_SINGULAR_RATIO))

    @cached_property
    def _log_matrix(self) -> np.ndarray:
        return special.xlogy(1, np.vstack([self.matrix, np.zeros(self.n_classes)]))

    @cached_property
    def _pinv(self) -> np.ndarray:
        return np.linalg.pinv(self.matrix).T

    @cached_property
    def _proper(self) -> np.ndarray:
        root = np.sqrt(np.maximum(self.matrix.mean(axis=1, keepdims=True), 1e-300))
        return np.linalg.pinv(self.matrix / root).T / root


def _keys(sets: np.ndarray) -> np.ndarray:
    packed = np.ascontiguousarray(np.packbits(sets, axis=1))
    return packed.view(f"S{packed.shape[1]}").ravel()
