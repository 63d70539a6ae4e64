"""A fitted classifier, and what it says about new rows and about the rows that it was fitted on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dwsl.classification.committee import Committee
from dwsl.classification.supervision import Supervision
from dwsl.features.scan import Scaler
from dwsl.features.support import Support
from dwsl.learners.committee import softmax
from dwsl.learners.examples import standardised
from dwsl.learners.network import Network
from dwsl.learners.sampling import places
from dwsl.weak.annotators import Annotators
from dwsl.weak.class_labels import WeakLabels
from dwsl.weak.independent_mixing import IndependentMixing
from dwsl.weak.matrix_mixing import MatrixMixing
from dwsl.weak.vocabulary import as_array

_STRETCH_ROWS = 8192


@dataclass(frozen=True)
class ClassifierModel:
    classes: tuple[Any, ...]
    scaler: Scaler | None
    predictor: Network | Committee
    shift: np.ndarray  # The log of any class weights that were not inside the loss.
    noise: MatrixMixing | IndependentMixing | Annotators | None
    support: Support | None

    @cached_property
    def class_array(self) -> np.ndarray:
        return as_array(self.classes)

    def probabilities(self, X: Any, predictor: Any = None) -> np.ndarray:
        """Of the true class, before ``shift``."""
        out = np.empty((X.shape[0], len(self.classes)))
        for first in range(0, len(out), _STRETCH_ROWS):
            rows = slice(first, first + _STRETCH_ROWS)
            logits = (predictor or self.predictor)(standardised(X[rows], self.scaler))
            out[rows] = softmax(logits.astype(np.float64, copy=False))
        return out

    def predict(self, X: Any) -> dict[str, np.ndarray]:
        return self.decide(self.probabilities(X))

    def decide(self, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        if self.shift.any():
            probabilities = softmax(np.log(np.maximum(probabilities, 1e-300)) + self.shift)
        winner = probabilities.argmax(axis=1)
        confidence = np.take_along_axis(probabilities, winner[:, None], axis=1)[:, 0]
        return {
            "prediction": self.class_array[winner],
            "confidence": confidence,
            "proba": probabilities,
        }


@dataclass(frozen=True)
class HeldOut:
    """Predictions that never saw a row's own label."""

    rows: np.ndarray  # The sample's, which have their folds' predictions.
    probabilities: np.ndarray
    others: Any = None  # For the other rows, if the model itself went on to see their labels.


def fitted_rows(
    X: Any,
    labels: WeakLabels,
    span: range,
    model: ClassifierModel,
    supervision: Supervision,
    held: HeldOut,
) -> dict[str, np.ndarray]:
    best = model.probabilities(X)
    held_out = best.copy()
    if held.others:
        held_out[labels.rows] = model.probabilities(X[labels.rows], held.others)
    part, rows = places(held.rows, span)
    held_out[rows] = held.probabilities[part]
    quality = np.full(len(best), np.nan)
    best[labels.rows], quality[labels.rows] = judge(labels, held_out[labels.rows], supervision)
    decided = model.decide(best)
    proba = decided.pop("proba")
    return decided | {
        "held_out": model.decide(held_out)["prediction"],
        "label_quality": quality,
        "proba": proba,
    }


def judge(
    labels: WeakLabels, held_out: np.ndarray, supervision: Supervision
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's posterior, and the probability that its label is right.

    With no model of the noise, the posterior only repeats the label, so the prediction judges it.
    """
    posterior = supervision.posterior(labels, held_out)
    is_trusted = labels.is_trusted()
    belief = posterior if supervision.noise else np.where(is_trusted[:, None], posterior, held_out)
    quality = np.minimum(np.einsum("ij,ij->i", belief, supervision.claimed(labels)), 1)
    has_label = labels.given.counts > 0 if supervision.form == "votes" else labels.observed
    return posterior, np.where(has_label, quality, np.where(is_trusted, 1, np.nan))
