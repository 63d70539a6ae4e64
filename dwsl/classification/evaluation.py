"""Estimate a classifier's accuracy against the truth, from weak labels."""

from typing import Any

import numpy as np

from dwsl.classification.supervision import Supervision
from dwsl.learners.estimates import mean_and_margin
from dwsl.weak.class_labels import WeakLabels

_FEWEST_TRUSTED = 200  # Fewer measure the accuracy less well than the weak labels estimate it.


def evaluate(
    labels: WeakLabels,
    held_out: np.ndarray,
    shift: np.ndarray,
    weight: np.ndarray,
    supervision: Supervision,
) -> dict[str, Any]:
    posterior, is_trusted = supervision.posterior(labels, held_out), labels.is_trusted()
    used, against = slice(None), "the labels as given"
    if is_trusted.sum() >= _FEWEST_TRUSTED or is_trusted.all():
        used, against = is_trusted, "trusted labels"  # type: ignore[assignment]
    elif supervision.noise or supervision.form == "likelihood":
        against = "the true classes, inferred through the labels' noise"
    winner = (held_out * np.exp(shift)).argmax(axis=1)
    right, weight = posterior[np.arange(len(winner)), winner][used], weight[used]
    groups = None if labels.group is None else labels.group[used]
    accuracy, margin = mean_and_margin(right, weight, groups)
    # Posteriors vary less than the outcomes that they stand for, by the information that is lost.
    margin *= np.sqrt(
        accuracy * (1 - accuracy) / max(np.average((right - accuracy) ** 2, weights=weight), 1e-9)
    )
    shares = weight @ posterior[used] / weight.sum()
    return {
        "metric": "error rate",
        "error": 1 - accuracy,
        "accuracy": accuracy,
        "interval": [max(1 - accuracy - margin, 0.0), min(1 - accuracy + margin, 1.0)],
        "baseline": float(1 - shares.max()),
        "baseline_is": "always the commonest class",
        "against": against + ", in new groups" * (groups is not None),
        "rows": len(right),
    }
