"""Estimate a regressor's error against the truth, from labels that have errors of their own."""

from typing import Any

import numpy as np

from dwsl.learners.estimates import mean_and_margin
from dwsl.learners.sampling import diagnostic_rows
from dwsl.regression.model import COVERAGE, TargetModel
from dwsl.weak.measurements import Measurements


def evaluate(
    model: TargetModel,
    forecast: np.ndarray,
    labels: Measurements,
    weight: np.ndarray,
    rows: np.ndarray,
) -> dict[str, Any]:
    prediction, scale = forecast[:, rows]
    labels = labels.take(rows)
    weight = weight[rows]
    readings = model.readings(labels).expected_at(prediction)
    found = model.bars.posterior(prediction, scale, readings)
    squares = found.mean_square(prediction)
    mse = float(np.average(squares, weights=weight))
    # The margin is that of the direct estimate, which subtracts each label's own variance.
    direct = np.where(
        np.isnan(readings.lower), (readings.value - prediction) ** 2 - readings.variance, squares
    )
    _, margin = mean_and_margin(
        direct, weight / (mse + readings.variance + 1e-12) ** 2, labels.group
    )
    spread = found.mean_square(np.average(found.mean, weights=weight))
    is_covered = model.bars.p_values(prediction, scale, readings) >= 1 - COVERAGE
    is_exact = not readings.variance.any() and not len(readings.limited)
    against = "exact labels" if is_exact else "the true values, allowing for the labels' own noise"
    rmse, low, high = (model.scale * np.sqrt([mse, max(mse - margin, 0), mse + margin])).tolist()
    return {
        "metric": "rmse",
        "error": rmse,
        "interval": [low, high],
        "baseline": model.scale * float(np.sqrt(np.average(spread, weights=weight))),
        "baseline_is": "always the mean",
        "coverage": float(np.average(is_covered, weights=weight)),
        "against": against if labels.group is None else f"{against}, in new groups",
        "rows": len(rows),
    }


def diagnose(
    model: TargetModel, forecast: np.ndarray, labels: Measurements, seed: int
) -> dict[str, np.ndarray]:
    readings = model.readings(labels)
    quality = model.bars.p_values(forecast[0], forecast[1], readings)
    rows, is_random = diagnostic_rows(quality, seed)
    labels = labels.take(rows)
    held_out = model.columns(forecast[:, rows])
    return {
        "row": labels.rows,
        "is_random": is_random,
        "label": labels.value,
        "label_std": model.scale * np.sqrt(readings.variance[rows]),
        "label_lower": labels.lower,
        "label_upper": labels.upper,
        "held_out": held_out["prediction"],
        "label_quality": quality[rows],
    }
