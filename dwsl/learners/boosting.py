"""Boosted trees: grown by LightGBM on any of the losses, then kept as plain arrays."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from dwsl.kernels.trees import sum_small_trees
from dwsl.learners.crossfit import Candidate, Fold
from dwsl.learners.examples import Examples

_ROUNDS_PER_CHECK = 10
_SCREENED_FEATURES = 64
_MOST_VALIDATION_ROWS = 20_000


@dataclass(frozen=True)
class BoostedTrees:
    splits: np.ndarray
    thresholds: np.ndarray
    leaves: np.ndarray
    level: np.ndarray

    def __call__(self, Z: np.ndarray) -> np.ndarray:
        sums = sum_small_trees(Z, self.splits, self.thresholds, self.leaves, len(self.level))
        return sums + self.level

    def rounds(self, first: int, last: int) -> "BoostedTrees":
        trees = slice(first * len(self.level), last * len(self.level))
        return replace(
            self,
            splits=self.splits[trees],
            thresholds=self.thresholds[trees],
            leaves=self.leaves[trees],
        )


@dataclass(frozen=True)
class BoostingLearner:
    most_rounds: int
    l2: float = 1.0
    most_leaves: int = 32
    randomised: bool = False  # Random thresholds, which give smoother fits.

    def __call__(self, fold: Fold) -> list[Candidate]:
        if fold.train.width <= 2 * _SCREENED_FEATURES:
            return self._grow(fold)
        # Time grows with the features, so a few rounds on all of them choose those worth keeping.
        trial = (
            replace(self, most_rounds=_ROUNDS_PER_CHECK, randomised=False)._grow(fold)[-1].predictor
        )
        nodes = np.arange(trial.splits.shape[1])
        uses = np.bincount(
            trial.splits[:, :, 0].ravel(),
            np.tile(1 / (1 + nodes), len(trial.splits)),
            fold.train.width,
        )
        kept = np.sort(np.argsort(-uses, kind="stable")[:_SCREENED_FEATURES])
        train, valid = (
            replace(each, Z=each.Z.take(kept, axis=1)) for each in (fold.train, fold.valid)
        )
        path = self._grow(replace(fold, train=train, valid=valid))
        splits = path[-1].predictor.splits  # The shorter candidates are views of these.
        splits[:, :, 0] = kept[splits[:, :, 0]]
        return path

    def _grow(self, fold: Fold) -> list[Candidate]:
        import lightgbm

        train = replace(fold.train, weight=fold.train.weight / fold.train.weight.mean())
        valid = fold.valid.some(_MOST_VALIDATION_ROWS, fold.rng)
        outputs = train.outputs
        options = self._options(train, fold.rng)
        level = (
            np.zeros(outputs) if train.loss else train.weight @ train.values / train.total_weight
        )
        level = level.astype(np.float32)
        labels = np.zeros(len(train)) if train.loss else train.values[:, 0] - level
        data = lightgbm.Dataset(
            train.Z, labels, weight=None if train.loss else train.weight, params=options
        ).construct()
        if not any(data.feature_num_bin(j) for j in range(train.width)):
            return [Candidate.scored(0, _export("", 2, level), fold)]
        booster = lightgbm.Booster(options, data)
        scores = np.tile(level, (len(valid), 1))
        objective = (lambda logits, _: _newton_terms(train, logits)) if train.loss else None
        parts, errors = list[BoostedTrees](), list[float]()
        for first in range(0, self.most_rounds, _ROUNDS_PER_CHECK):
            done = booster.current_iteration()
            for _ in range(min(_ROUNDS_PER_CHECK, self.most_rounds - first)):
                booster.update(fobj=objective)
            text = (
                booster.model_to_string(_ROUNDS_PER_CHECK, done)
                if booster.current_iteration() > done
                else ""
            )
            parts.append(_export(text, options["num_leaves"], 0 * level))
            scores += parts[-1](valid.Z)
            errors.append(valid.error(scores))
            if _has_levelled(errors):
                break
        arrays = {
            name: np.concatenate([getattr(p, name) for p in parts])
            for name in ("splits", "thresholds", "leaves")
        }
        trees = BoostedTrees(**arrays, level=level)
        ends = np.cumsum([len(part.splits) // outputs for part in parts])
        return [
            Candidate(int(end), trees.rounds(0, end), error)
            for end, error in zip(ends, errors, strict=True)
        ]

    def _options(self, train: Examples, rng: np.random.Generator) -> dict[str, Any]:
        n = len(train)
        rate = float(np.clip(0.05 * (n / 2000) ** 0.25, 0.05, 0.15)) * (2 if train.loss else 1)
        return {
            "objective": "none" if train.loss else "regression",
            "num_class": train.outputs,
            "learning_rate": rate * (1.5 if self.randomised else 1),
            "num_leaves": int(np.clip(np.sqrt(n) / 3, 4, self.most_leaves)),
            "min_data_in_leaf": int(np.clip(n // 40, 2, 15)),
            "min_data_in_bin": 1 if n < 1000 else 3,
            "lambda_l2": self.l2,
            "feature_fraction_bynode": 0.7,
            "bagging_fraction": 0.7 if n > 20 else 1.0,
            "bagging_freq": 1,
            "extra_trees": self.randomised,
            "max_bin": 15 if train.width > 2 * _SCREENED_FEATURES else 255 if n > 20_000 else 127,
            "bin_construct_sample_cnt": 20_000,
            "seed": int(rng.integers(2**31)),
            "num_threads": 1,  # Folds run side by side, and one thread gives one answer.
            "force_row_wise": True,
            "use_missing": False,
            "metric": "none",
            "verbosity": -1,
        }


def _has_levelled(errors: list[float]) -> bool:
    """The last third of the rounds, and at least 30, gained next to nothing."""
    recent = max(3, len(errors) // 3)
    return len(errors) > recent and min(errors[-recent:]) > (
        best := min(errors[:-recent])
    ) - 2e-3 * abs(best)


def _newton_terms(train: Examples, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The loss's own gradient, with the curvature of a clean label, which is never negative."""
    gradient = np.array(logits.T, np.float32, order="C")
    f = special.softmax(gradient, axis=0)
    train.loss_and_gradient(gradient)
    return gradient.T, ((f * (1 - f) + 1e-3) * train.weight).T


def _export(text: str, n_leaves: int, level: np.ndarray) -> BoostedTrees:
    """From LightGBM's text format, in which a negative child is a leaf and x <= t goes left."""

    def column(name: str) -> list[np.ndarray]:
        return [np.array(line.split(), float) for line in re.findall(f"^{name}=(.*)$", text, re.M)]

    names = "split_feature", "left_child", "right_child", "threshold", "leaf_value"
    trees = list(zip(*map(column, names), strict=True))
    n_nodes = n_leaves - 1
    splits = np.zeros((len(trees), n_nodes, 3), np.int32)
    limits = np.zeros((len(trees), n_nodes))
    splits[:, :, 1:] = -1
    leaves = np.zeros((len(trees), n_leaves), np.float32)
    for t, (feature, left, right, threshold, value) in enumerate(trees):
        splits[t, : len(feature)] = np.column_stack([feature, left, right])
        limits[t, : len(feature)], leaves[t, : len(value)] = threshold, value
    return BoostedTrees(
        np.where(splits < 0, n_nodes + ~splits, splits), just_above(limits), leaves, level
    )


def just_above(limits: np.ndarray) -> np.ndarray:
    """Float32 thresholds for which x < threshold exactly when x <= limit."""
    near = np.clip(limits, -1e30, 1e30).astype(np.float32)
    return np.where(near > limits, near, np.nextafter(near, np.float32(np.inf)))
