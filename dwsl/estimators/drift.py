"""How new rows differ from the training rows and, given labels, how the model does on them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from dwsl.engine.results import TALLY
from dwsl.engine.rows import some_rows
from dwsl.features.columns import Category, Number
from dwsl.features.encoding import Encoding
from dwsl.features.scan import Moments, require_finite
from dwsl.features.support import SHARE_OUTSIDE
from dwsl.regression.model import COVERAGE
from dwsl.weak.measurements import Measurements

_MEASURED_ROWS = 2048  # Of each block.
_SHOWN_FEATURES = 3
_FEWEST_ROWS_TO_JUDGE = 100
# A feature is lost if it was this often filled, and is now filled this much of that.
_USUALLY, _HARDLY = 0.5, 0.05

Sums = dict[str, Any]


@dataclass(frozen=True)
class Watch:
    """Predicts a block, and sums what ``report`` needs."""

    model: Any
    encoding: Encoding
    compare: Callable[[dict[str, np.ndarray], Any], Sums] | None

    def __call__(self, X: Any, span: range, labels: Any) -> dict[Any, Any]:
        outputs = self.model.predict(require_finite(X, span, self.encoding.outputs))
        sums = Sums()
        if support := self.model.support:
            Z = self.model.scaler(X[some_rows(len(X), _MEASURED_ROWS, span.start)])
            sums["moments"] = Moments.of(X)
            distance, share = support.distance(Z), len(X) / len(Z)
            sums |= {"rows": len(X), "distance": share * distance.sum() / support.typical}
            sums |= {
                "outside": share * (distance > support.edge).sum(),
                "shift": share * Z.sum(axis=0, dtype=float),
            }
        if self.compare:
            sums |= self.compare(outputs, labels)
        return outputs | {TALLY: sums}

    def report(self, tallies: list[Sums], fit: dict[str, Any]) -> dict[str, Any]:
        """``fit`` is the estimator's summary."""
        targets = fit.get("targets")
        sums = reduce(lambda a, b: {key: a[key] + b[key] for key in a}, tallies)
        report = self._distances(sums) | self._gaps(sums, fit) if "rows" in sums else {}
        labelled = np.atleast_1d(sums.get("labelled", 0))
        by_target = {
            (targets[j] if targets else str(j)): _scores(sums, j)
            for j in np.flatnonzero(labelled).tolist()
        }
        if len(labelled) == 1:
            return report | next(iter(by_target.values()), {})
        return report | {"targets": by_target}

    def _gaps(self, sums: Sums, fit: dict[str, Any]) -> dict[str, Any]:
        """Counts of missing values and unseen categories, and the columns that they empty."""
        n, moments = sums["rows"], sums["moments"]
        # A model of format 1 knows only how many values were missing in all.
        by_feature = fit.get("missing_by_feature", {})
        if_unlisted = 0 if "missing_by_feature" in fit else fit["missing_values"]
        missing, unseen, lost, first = {}, {}, [], 0
        for column in self.encoding.columns or map(Number, map(str, self.encoding.outputs)):
            if isinstance(column, Category):
                own = slice(first, first + len(column.values))
                filled, before = (
                    round(n * moments.mean[own].sum()),
                    self.model.scaler.mean[own].sum(),
                )
                unseen[column.name] = n - filled
            else:
                filled = int(moments.count[first])
                before = 1 - by_feature.get(column.outputs[0], if_unlisted) / fit["rows"]
                missing[column.name] = n - filled
            if n >= _FEWEST_ROWS_TO_JUDGE and before >= _USUALLY and filled <= _HARDLY * before * n:
                lost.append(column.name)
            first += len(column.outputs)
        counts = {"missing_values": missing, "unseen_categories": unseen}
        return {key: {name: k for name, k in each.items() if k} for key, each in counts.items()} | {
            "lost_features": lost
        }

    def _distances(self, sums: Sums) -> dict[str, Any]:
        shift = sums["shift"] / sums["rows"] * np.sign(self.model.scaler.inverse_scale)
        largest = np.argsort(-np.abs(shift), kind="stable")[:_SHOWN_FEATURES]
        return {
            "distance": float(sums["distance"] / sums["rows"]),
            "outside": float(sums["outside"] / sums["rows"]),
            "outside_in_training": SHARE_OUTSIDE,
            "shifted_features": {
                str(self.encoding.outputs[j]): round(float(shift[j]), 2) for j in largest
            },
        }


def _scores(sums: Sums, j: int) -> dict[str, Any]:
    n, weight = (np.atleast_1d(sums[key])[j] for key in ("labelled", "weight"))
    if "agreed" in sums:
        return {"labelled": int(n), "error": float(1 - sums["agreed"] / weight)}
    means = {
        key: float(sums[key][j] / weight)
        for key in ("bias", "mae", "squares", "coverage")
        if key in sums
    }
    return {"labelled": int(n), "error": max(means.pop("squares"), 0) ** 0.5} | means


def compare_values(outputs: dict[str, np.ndarray], labels: Measurements) -> Sums:
    """Errors against the truth: each label's own variance is taken out, and widens its interval."""

    def column(name: str) -> np.ndarray:
        return outputs[name][labels.rows].reshape(labels.value.shape)

    predicted = column("prediction")
    error = predicted - labels.nearest_to(predicted)
    terms = {
        "weight": error == error,
        "bias": error,
        "mae": abs(error),
        "squares": error**2 - labels.std**2,
    }
    if "lower" in outputs:
        noise = special.ndtri((1 + COVERAGE) / 2) * labels.std
        room = np.where(error > 0, predicted - column("lower"), column("upper") - predicted)
        terms["coverage"] = abs(error) <= np.hypot(room, noise) * (1 + 1e-9)
    weight = 1.0 if labels.weight is None else labels.weight[:, None]
    sums = {key: np.nansum(weight * term, axis=0) for key, term in terms.items()}
    return sums | {"labelled": (weight * terms["weight"] > 0).sum(axis=0)}
