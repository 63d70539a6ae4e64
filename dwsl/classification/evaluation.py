"""Estimate a classifier's accuracy against the truth, from weak labels."""

from typing import Any

import numpy as np

from dwsl.classification.model import judge
from dwsl.classification.supervision import Supervision
from dwsl.learners.estimates import mean_and_margin
from dwsl.learners.sampling import diagnostic_rows
from dwsl.weak.class_labels import WeakLabels

_FEWEST_TRUSTED = 200  # Fewer measure the accuracy less well than the weak labels estimate it.


def evaluate(
    labels: WeakLabels,
    held_out: np.ndarray,
    shift: np.ndarray,
    weight: np.ndarray,
    supervision: Supervision,
    noise_is_learnt: bool,
) -> dict[str, Any]:
    posterior = supervision.posterior(labels, held_out)
    is_trusted = labels.is_trusted()
    used, against = slice(None), "the labels as given"
    if is_trusted.sum() >= _FEWEST_TRUSTED or is_trusted.all():
        used, against = is_trusted, "trusted labels"  # type: ignore[assignment]
    elif supervision.noise or supervision.form == "likelihood":
        against = "the true classes, inferred through the labels' noise"
    winner = (held_out * np.exp(shift)).argmax(axis=1)
    right = posterior[np.arange(len(winner)), winner][used]
    weight = weight[used]
    groups = None if labels.group is None else labels.group[used]
    accuracy, margin = mean_and_margin(right, weight, groups)
    # Posteriors vary less than the outcomes that they stand for, by the information that is lost.
    margin *= np.sqrt(
        accuracy * (1 - accuracy) / max(np.average((right - accuracy) ** 2, weights=weight), 1e-9)
    )
    shares = weight @ posterior[used] / weight.sum()
    worst = 1 - accuracy + margin
    if noise_is_learnt and supervision.form == "single" and isinstance(used, slice):
        # What looks like noise may be classes that overlap, in which case the labels are right.
        worst = max(worst, 1 - np.average(labels.given == winner, weights=weight))
    return {
        "metric": "error rate",
        "error": 1 - accuracy,
        "accuracy": accuracy,
        "interval": [float(max(1 - accuracy - margin, 0)), float(min(worst, 1))],
        "baseline": float(1 - shares.max()),
        "baseline_is": "always the commonest class",
        "against": against if groups is None else f"{against}, in new groups",
        "rows": len(right),
    }


def diagnose(
    labels: WeakLabels, held_out: np.ndarray, supervision: Supervision, seed: int
) -> dict[str, np.ndarray]:
    posterior, quality = judge(labels, held_out, supervision)
    rows, is_random = diagnostic_rows(quality, seed)
    labels = labels.take(rows)
    winner = held_out[rows].argmax(axis=1)
    named = supervision.claimed(labels) & labels.observed[:, None]
    if labels.trusted is not None:
        named[~labels.observed, labels.trusted[~labels.observed]] = True
    return {
        "row": labels.rows,
        "is_random": is_random,
        "named_classes": np.packbits(named, axis=1),
        "held_out": winner,
        "confidence": held_out[rows, winner],
        "is_right": posterior[rows, winner],
        "label_quality": quality[rows],
    }
