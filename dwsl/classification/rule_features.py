"""Which features the sources of votes read, as far as their firings show."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dwsl.classification.sample import Sample
from dwsl.learners.crossfit import fewer_folds
from dwsl.learners.examples import Examples, Loss
from dwsl.learners.pilot import Basis, fit_pilot
from dwsl.weak.rules import Rules, firings

_TESTED_SOURCES, _TESTED_ROWS = 3, 3000
_FEWEST_EACH_WAY = 20
_AUC_OF_A_RULE, _AUC_OF_A_THRESHOLD = 0.8, 0.85
_READ_SHARE = 0.9  # A rule reads a keyword if it fires on this share of the rows that have it,
_READ_EVIDENCE = 5.0  # and chance would do so with at most exp(-this).


def sources_read_features(sample: Sample) -> bool:
    """Whether the features say where the busiest sources answer, as for rules but not people."""
    sample = sample.some(_TESTED_ROWS)
    given, n = sample.labels.given, len(sample.weight)
    counts = np.bincount(given.annotator)
    varied = np.flatnonzero(np.minimum(counts, n - counts) >= max(_FEWEST_EACH_WAY, n // 50))
    sources = varied[np.argsort(-counts[varied], kind="stable")[:_TESTED_SOURCES]]
    if not len(sources):
        return False
    basis, folds = Basis.fit(sample.Z, True, sample.seed), fewer_folds(sample.folds, 2)

    def auc(source: int) -> float:
        fires = given.sums(given.annotator == source) > 0
        examples = Examples.of(sample.Z, np.column_stack([~fires, fires]), np.ones(n), Loss())
        score = fit_pilot(examples, basis, folds, sample.seed).held_out[:, 1]
        return np.searchsorted(np.sort(score[~fires]), score[fires]).mean() / (~fires).sum()

    first = auc(sources[0])  # Most crowds are plain from one test.
    return bool(first > 0.6 and np.mean([first, *map(auc, sources[1:])]) > _AUC_OF_A_RULE)


def keywords_read(Z: Any, fired: Any) -> np.ndarray:
    """Which columns are, like a keyword, mostly absent and all but sure to make some rule fire."""
    if sparse.issparse(Z):
        present = Z != 0
    else:
        present = np.median(Z, axis=0) != Z
        present = sparse.csr_array(present & (present.mean(axis=0) <= 0.5))
    rows_with = present.sum(axis=0)
    both = (present.T.astype(np.float32) @ fired).tocoo()
    surprise = -rows_with[both.row] * np.log(fired.mean(axis=0)[both.col])
    is_read = (both.data >= _READ_SHARE * rows_with[both.row]) & (surprise > _READ_EVIDENCE)
    return np.bincount(both.row[is_read], minlength=Z.shape[1]) > 0


def are_thresholds(sample: Sample, rules: Rules) -> bool:
    """Whether, for the typical vote, some one column all but says where the rule fires."""
    if sparse.issparse(sample.Z):
        return False
    sample = sample.some(_TESTED_ROWS)
    fired, n = firings(sample.labels.given, rules.shape), len(sample.weight)
    counts = fired.sum(axis=0)
    ranks = pd.DataFrame(sample.Z).rank().to_numpy() - (n + 1) / 2
    auc = 0.5 + abs(fired.T @ ranks).max(axis=1) / np.maximum(counts * (n - counts), 1)
    return bool(counts @ auc > _AUC_OF_A_THRESHOLD * counts.sum())
