"""Candidate sets whose members are drawn independently: ipl and quasi_ipl."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from dwsl.errors import InputError
from dwsl.stored import stored
from dwsl.weak.mixing import LEAST_SINGULAR_RATIO, Mixing, all_sets


@stored("IndependentMixing")
@dataclass(frozen=True, eq=False)
class IndependentMixing(Mixing):
    """The true class is in the set with probability alpha, and each other class with beta.

    M[z, y] depends only on the size of z and on whether y is in it, so 2^c rows are not built.
    """

    size: int
    alpha: float
    beta: float
    never_full: bool = False
    classes: tuple[Any, ...] | None = None

    @property
    def n_classes(self) -> int:
        return self.size

    @property
    def patterns(self) -> np.ndarray:  # type: ignore[override]
        return all_sets(self.size)

    @property
    def matrix(self) -> np.ndarray:  # type: ignore[override]
        return np.exp(self.log_likelihood_of(self.patterns > 0))

    def allows_every_label(self) -> bool:
        return bool(np.isfinite(self._by_size.max(axis=0)).all())

    def marginals(self) -> np.ndarray:
        full = self.never_full * self.alpha * self.beta ** (self.size - 1)
        return (np.where(np.eye(self.size), self.alpha, self.beta) - full) / (1 - full)

    def require_identifiable(self) -> None:
        if abs(self.alpha - self.beta) < LEAST_SINGULAR_RATIO:
            raise InputError(
                f"the mixing matrix cannot identify the classes: with alpha = beta = {self.beta:g} "
                "the true class is no likelier to be a candidate than any other"
            )

    def log_likelihood_of(self, given: np.ndarray) -> np.ndarray:
        logs = self._by_size[:, np.count_nonzero(given, axis=1), None]
        return np.where(given, logs[0], logs[1])

    def _left_inverse_of(self, given: np.ndarray, weighted: bool) -> np.ndarray:
        """M' W M is a I + b 1 1', so its two eigenvalues are sums over set sizes."""
        c, sizes = self.size, np.arange(self.size + 1)
        top = self._by_size.max(axis=0)
        possible = np.isfinite(top)
        inside, outside = np.exp(self._by_size - np.where(possible, top, 0))
        mean = (sizes * inside + (c - sizes) * outside) / c
        gap = inside - outside
        log_scale = -np.log(np.where(possible, mean, 1)) if weighted else top  # Of W M.
        log_mass = -special.betaln(sizes + 1, c - sizes + 1) - np.log(c + 1) + top + log_scale
        along = special.logsumexp(log_mass, b=c * mean**2)
        across = special.logsumexp(log_mass, b=gap**2 * sizes * (c - sizes) / (c * (c - 1)))
        size = np.count_nonzero(given, axis=1)[:, None]
        level = mean[size] * np.exp(log_scale[size] - along)
        return level + gap[size] * np.exp(log_scale[size] - across) * (given - size / c)

    def _draw(self, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        sets = rng.random((len(classes), self.size), np.float32) < self.beta
        sets[np.arange(len(classes)), classes] = rng.random(len(classes)) < self.alpha
        if self.never_full and len(full := np.flatnonzero(sets.all(axis=1))):
            sets[full] = self._draw(classes[full], rng)
        return sets

    @cached_property
    def _by_size(self) -> np.ndarray:
        """log M for a class inside, and for one outside, a set of each size."""
        c, sizes = self.size, np.arange(self.size + 1)
        logs = np.full((2, c + 1), -np.inf)
        others = special.xlogy(sizes[:-1], self.beta) + special.xlog1py(
            c - 1 - sizes[:-1], -self.beta
        )
        logs[0, 1:] = special.xlogy(1, self.alpha) + others
        logs[1, :-1] = special.xlog1py(1, -self.alpha) + others
        if self.never_full:
            logs[0, c] = -np.inf
            logs -= np.log1p(-self.alpha * self.beta ** (c - 1))
        return logs
