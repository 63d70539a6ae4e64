"""The weight of each partition in the ensemble."""

from collections.abc import Sequence

import numpy as np

from dwsl.errors import InputError
from dwsl.graph.ensemble import Ensemble

Weights = str | Sequence[float] | np.ndarray


def check_weights(weights: Weights, n_partitions: int) -> None:
    if isinstance(weights, str):
        if weights not in ("uniform", "validity"):
            raise InputError(f"weights must be 'uniform', 'validity' or numbers, not {weights!r}")
        return
    given = np.asarray(weights, float)
    if given.shape != (n_partitions,):
        raise InputError(f"there are {given.size} weights for {n_partitions} partitions")
    if not (np.isfinite(given).all() and given.min() >= 0 and given.max() > 0):
        raise InputError("weights must be finite, not negative, and not all zero")


def partition_weights(weights: Weights, ensemble: Ensemble, sample: np.ndarray) -> np.ndarray:
    """Weights that sum to 1. ``sample`` holds standardised rows."""
    scores = np.ones(len(ensemble.packing.n_clusters))
    if not isinstance(weights, str):
        scores = np.asarray(weights, float)
    elif weights == "validity":
        codes = ensemble.packing.unpack(ensemble.cells(sample))
        validity = np.array([_calinski_harabasz(sample, ids) for ids in codes.T])
        scores = validity if validity.any() else scores
    return scores / scores.sum()


def _calinski_harabasz(sample: np.ndarray, ids: np.ndarray) -> float:
    from sklearn.metrics import calinski_harabasz_score

    is_defined = 1 < len(np.unique(ids)) < len(ids)
    return calinski_harabasz_score(sample.astype(np.float64), ids) if is_defined else 0.0
