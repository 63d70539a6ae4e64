"""Mixing models: M[z, y] = P(weak label z | true class y).

A left inverse V of M turns z into a virtual label, column z of V, whose mean is the true posterior.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from dwsl.engine.inputs import as_rows
from dwsl.errors import InputError
from dwsl.features.text import as_floats
from dwsl.weak.vocabulary import UNLABELLED, Vocabulary, as_array

KINDS = ("proper", "pinv", "convex")
MOST_ENUMERATED_CLASSES = 20
LEAST_SINGULAR_RATIO = 1e-7


class Mixing(ABC):
    """How true classes become weak labels: single ones, or candidate sets as rows of 0 and 1.

    The public methods work block by block, so Dask or Zarr input gives a lazy result.
    """

    classes: tuple[Any, ...] | None  # Names, if the classes are not simply 0, 1, 2 and so on.
    matrix: np.ndarray  # Labels x classes.
    patterns: np.ndarray | None  # The candidate set that each row of the matrix stands for.

    @property
    @abstractmethod
    def n_classes(self) -> int: ...

    @property
    def takes_sets(self) -> bool:
        return True

    @property
    def label_names(self) -> tuple[Any, ...]:
        return self.classes or tuple(range(self.n_classes))

    def sample(self, y: Any, random_state: Any = 0) -> Any:
        """A weak label for each true class in ``y``."""
        seed = (
            random_state
            if isinstance(random_state, int)
            else int(np.random.default_rng(random_state).integers(2**31))
        )
        blocks = as_rows(y).blocks.for_width(self.n_classes)
        drawn = blocks.map(self.sample_block, blocks.spans, seed=seed)
        return drawn.to_array(self.sample_block(np.empty(0, int), range(0), seed))

    def log_likelihood(self, z: Any) -> Any:
        """log M[z, :] for each row, and 0 on unlabelled rows."""
        return self._for_each_row(z, self.log_likelihood_of)

    def virtual_labels(self, z: Any, kind: str = "proper") -> Any:
        """Rows x classes, and 0 on unlabelled rows.

        "pinv" uses the pseudo-inverse, "proper" the left inverse of least variance, and "convex"
        shifts each proper label until none of its entries is negative.
        """
        if kind not in KINDS:
            raise InputError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
        self.require_identifiable()
        return self._for_each_row(z, lambda given: self.virtual_labels_of(given, kind))

    def virtual_labels_of(self, given: np.ndarray, kind: str) -> np.ndarray:
        """As ``virtual_labels``, for one block of label positions or of boolean sets."""
        self.require_possible(given)
        labels = self._left_inverse_of(given, weighted=kind != "pinv")
        # The paper subtracts row minima of V, which can change the winning class. Columns cannot.
        return labels - labels.min(axis=1, keepdims=True) if kind == "convex" else labels

    def marginals(self) -> np.ndarray:
        """The matrix itself or, for sets, P(class i is a candidate | true class j)."""
        return self.matrix if self.patterns is None else self.patterns.T @ self.matrix

    def require_possible(self, given: np.ndarray) -> None:
        if self.allows_every_label():
            return
        if (impossible := np.isneginf(self.log_likelihood_of(given)).all(axis=1)).any():
            label = given[impossible.argmax()]
            names = as_array(self.label_names)
            shown = (
                set(names[label].tolist()) or "{}"
                if self.takes_sets
                else repr(self.label_names[label])
            )
            raise InputError(
                f"the label {shown} is impossible under the mixing matrix, which gives it "
                "probability 0 for every class; use a matrix that allows it"
            )

    def allows_every_label(self) -> bool:
        return False

    @abstractmethod
    def require_identifiable(self) -> None: ...

    @abstractmethod
    def log_likelihood_of(self, given: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _left_inverse_of(self, given: np.ndarray, weighted: bool) -> np.ndarray:
        """Columns of (M' W M)^-1 M' W, where W is 1 / P(z) if ``weighted`` and otherwise 1."""

    @abstractmethod
    def _draw(self, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    def sample_block(self, y: Any, span: range, seed: int) -> np.ndarray:
        classes = Vocabulary(self.classes or range(self.n_classes)).codes(y)
        if (classes == UNLABELLED).any():
            raise InputError("every row needs a true class to draw a weak label from")
        # The 1 keeps this stream apart from one that made the data with the same seed.
        drawn = self._draw(classes, np.random.default_rng([seed, span.start, 1, len(span)]))
        return drawn.astype(np.uint8) if self.takes_sets else as_array(self.label_names)[drawn]

    def _for_each_row(self, z: Any, function: Callable[[np.ndarray], np.ndarray]) -> Any:
        def on_block(block: Any, span: range) -> np.ndarray:
            if self.takes_sets:
                values = as_floats(block, "z", span)
                labelled, given = ~np.isnan(values).all(axis=1), values > 0
            else:
                given = Vocabulary(self.label_names, title="labels").codes(block)
                labelled = given != UNLABELLED
            out = np.zeros((len(given), self.n_classes))
            out[labelled] = function(given[labelled])
            return out

        rows = as_rows(z)
        if rows.shape[1:] != ((self.n_classes,) if self.takes_sets else ()):
            wanted = f"rows x {self.n_classes} of 0 and 1" if self.takes_sets else "one label a row"
            raise InputError(f"this mixing takes {wanted}, but z has shape {rows.shape}")
        blocks = rows.blocks.for_width(self.n_classes)
        return blocks.map(on_block, blocks.spans).to_array(np.empty((0, self.n_classes)))


def all_sets(n_classes: int) -> np.ndarray:
    """Row i is the set whose members are the bits of i, with class 0 as the highest bit."""
    if n_classes > MOST_ENUMERATED_CLASSES:
        raise InputError(
            f"listing all 2^{n_classes} candidate sets is not possible above "
            f"{MOST_ENUMERATED_CLASSES} classes"
        )
    bits = (
        np.arange(2**n_classes, dtype=np.int32)[:, None]
        >> np.arange(n_classes, dtype=np.int32)[::-1]
    )
    return (bits & 1).astype(np.uint8)
