"""Extremely randomised trees: grown by scikit-learn, then kept as plain arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dwsl.kernels.trees import sum_deep_trees
from dwsl.learners.boosting import just_above
from dwsl.learners.crossfit import Candidate, Fold

_WORK = 3e6  # Trees times rows times features tried, for one fold.
_MOST_TREES = 40
_FEWEST_TREES = 8
_MOST_LEAF_VALUES = 400_000


@dataclass(frozen=True)
class Forest:
    splits: np.ndarray
    thresholds: np.ndarray
    values: np.ndarray
    roots: np.ndarray

    def __call__(self, Z: np.ndarray) -> np.ndarray:
        return sum_deep_trees(Z, self.splits, self.thresholds, self.values, self.roots)


@dataclass(frozen=True)
class ForestLearner:
    feature_share: float

    def __call__(self, fold: Fold) -> list[Candidate]:
        from sklearn.tree import ExtraTreeRegressor

        train = fold.train
        tried = int(np.clip(np.ceil(self.feature_share * train.width), 1, 24))
        count = int(
            np.clip(
                _WORK / (len(train) * tried * np.sqrt(train.outputs)), _FEWEST_TREES, _MOST_TREES
            )
        )
        leaf = max(2, count * len(train) * train.outputs // _MOST_LEAF_VALUES // 2)
        values, weight = train.values.astype(np.float64), train.weight.astype(np.float64)
        state = np.random.RandomState(fold.rng.integers(2**31))
        trees = [
            ExtraTreeRegressor(max_features=tried, min_samples_leaf=leaf, random_state=state)
            .fit(train.Z, values, weight, check_input=False)
            .tree_
            for _ in range(count)
        ]
        return [Candidate.scored(count, _export(trees), fold)]


def _export(trees: list[Any]) -> Forest:
    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    sizes = [tree.node_count for tree in trees]
    roots, left = np.cumsum([0, *sizes[:-1]]), joined("children_left")
    is_leaf, own, offset = left < 0, np.arange(len(left)), np.repeat(roots, sizes)
    children = (np.where(is_leaf, own, side + offset) for side in (left, joined("children_right")))
    splits = np.column_stack(
        [np.maximum(joined("feature"), 0), *children, np.maximum(is_leaf.cumsum() - 1, 0)]
    )
    values = (joined("value")[is_leaf, :, 0] / len(trees)).astype(np.float32)
    return Forest(
        splits.astype(np.uint32), just_above(joined("threshold")), values, roots.astype(np.uint32)
    )
