"""Scores over the labelled rows, for arrays of any size and container."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dwsl.classification.supervision import Supervision
from dwsl.engine.blocks import Blocks, add_each
from dwsl.engine.inputs import as_rows, per_row
from dwsl.errors import InputError
from dwsl.features.text import as_floats
from dwsl.weak.class_labels import ClassLabels, WeakLabels
from dwsl.weak.label_forms import LabelColumn
from dwsl.weak.measurements import Measurements, Targets
from dwsl.weak.vocabulary import Vocabulary, sorted_names, spelling


class NothingToScore(InputError):
    pass


def mean_absolute_error(y_true: Any, prediction: Any) -> float:
    """
    >>> mean_absolute_error([1.0, np.nan, 3.0], [2.0, 9.0, 3.0])
    0.5
    """
    return regression_scores(y_true, prediction)["mae"]


def mean_wasserstein_distance(
    y_true: Any, prediction: Any, label_std: Any = None, true_std: Any = None
) -> float:
    """The mean of (a - y)^2 + (sigma - s)^2: the squared 2-Wasserstein distance between normals.

    >>> mean_wasserstein_distance([1.0, 2.0], [1.0, 4.0], [1.0, 1.0])
    3.0
    """
    return regression_scores(y_true, prediction, label_std, true_std)["mwd"]


def regression_scores(
    y_true: Any,
    prediction: Any,
    label_std: Any = None,
    true_std: Any = None,
    sample_weight: Any = None,
) -> dict[str, float]:
    """MAE, RMSE, bias, R squared and MWD in one pass. Several targets are averaged."""
    predicted = as_rows(prediction).blocks.for_width(1)
    truth = Targets.read(predicted, y_true, y_std=true_std)
    extras = per_row(label_std, predicted, "label_std"), per_row(sample_weight, predicted, "weight")
    sums = predicted.map(
        _error_sums, truth.blocks, *extras, predicted.spans, centre=truth.value.mean
    )
    rows, weight, *totals = sums.reduce(add_each)
    if not weight.all():
        raise NothingToScore("no row has both a prediction and a label")
    bias, mae, mse, std_gap, offset, spread = (total / weight for total in totals)
    variance = spread - offset**2
    r2 = 1 - np.divide(mse, variance, out=np.sign(mse), where=variance > 0)
    scores = {"mae": mae, "rmse": np.sqrt(mse), "bias": bias, "r2": r2, "mwd": mse + std_gap}
    return {"rows": rows} | {name: float(score.mean()) for name, score in scores.items()}


def _error_sums(
    prediction: np.ndarray,
    truth: Measurements,
    label_std: np.ndarray | None,
    sample_weight: np.ndarray | None,
    span: range,
    centre: np.ndarray,
) -> tuple[Any, ...]:
    def labelled(values: np.ndarray | None, default: float) -> Any:
        return default if values is None else as_floats(values, "prediction", span)[truth.rows]

    predicted = labelled(prediction, np.nan)
    if predicted.shape != truth.value.shape:
        raise InputError(f"{predicted.shape[1]} columns are predicted, for {len(centre)} targets")
    nearest = truth.nearest_to(predicted)
    error, deviation = predicted - nearest, nearest - centre
    std_gap = labelled(label_std, 0.0) - truth.std
    scored = ~np.isnan(error)
    terms = 1.0, error, abs(error), error**2, std_gap**2, deviation, deviation**2
    weight = labelled(sample_weight, 1.0)
    sums = (np.where(scored, weight * term, 0).sum(axis=0) for term in terms)
    return int(scored.any(axis=1).sum()), *sums


def class_scores(
    y: Any, prediction: Any, sample_weight: Any = None, classes: Any = None, unlabeled: Any = None
) -> dict[str, float]:
    """How often the prediction is the label, is among the candidates, or wins the vote.

    >>> class_scores(["cat", None, "cat|dog", "dog"], ["cat", "cat", "dog", "cat"])["rows"]
    3
    """
    predicted = as_rows(prediction).blocks.for_width(1)
    classes = classes or sorted_names(list(LabelColumn.read(prediction, predicted).survey.names))
    labels, agreement = Agreement.with_labels(predicted, y, classes, unlabeled, sample_weight)
    rows, weight, agreed = predicted.map(agreement, labels).reduce(add_each)
    if not weight:
        raise NothingToScore("no row has both a prediction and a label")
    return {"rows": rows, "accuracy": agreed / weight, "error": 1 - agreed / weight}


@dataclass(frozen=True)
class Agreement:
    """For a block: its scored rows, their weight, and the weight of those that agree."""

    classes: Vocabulary
    as_given: Supervision

    @classmethod
    def with_labels(
        cls,
        layout: Blocks,
        y: Any,
        classes: Sequence[Any],
        unlabeled: Any,
        sample_weight: Any = None,
    ) -> tuple[Blocks, "Agreement"]:
        weak = LabelColumn.read(y, layout)
        if not weak.width:  # The labels may name classes that were never predicted.
            others = [
                n
                for n in weak.survey.names
                if unlabeled is None or spelling(n) != spelling(unlabeled)
            ]
            classes = sorted_names([*classes, *others])
        if not (weak.survey.labels or weak.survey.has_sets):
            raise NothingToScore("there are no labels: every value is missing")
        labels = ClassLabels.read(
            layout, y, sample_weight=sample_weight, classes=classes, unlabeled=unlabeled
        )
        return labels.blocks, cls(
            Vocabulary(classes), Supervision(labels.form, len(classes), "weak", False, None)
        )

    def __call__(self, prediction: Any, labels: WeakLabels) -> tuple[int, float, float]:
        predicted = self.classes.codes(prediction)[labels.rows]
        scored = (predicted >= 0) & self.as_given.says_something(labels)
        weight = scored * (1.0 if labels.weight is None else labels.weight)
        agrees = self.as_given.claimed(labels)[np.arange(len(predicted)), predicted]
        return int(scored.sum()), float(weight.sum()), float(weight @ agrees)
