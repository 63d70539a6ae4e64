"""Fit one target on the sample: weigh the labels, fit the guide and the graph, calibrate."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from dwsl.engine.progress import stage
from dwsl.engine.rows import some_rows
from dwsl.features.support import Support
from dwsl.learners.boosting import BoostingLearner
from dwsl.learners.committee import Entry, Fitted, fit_member, fit_members, fixed_targets
from dwsl.learners.crossfit import assign_folds, fewer_folds
from dwsl.learners.embedding import Embedding
from dwsl.learners.examples import Examples
from dwsl.learners.forest import ForestLearner
from dwsl.learners.kernel_ridge import KernelLearner, KernelRidge
from dwsl.learners.linear import ridge_learner
from dwsl.regression.correction import fit_correction
from dwsl.regression.error_bars import ErrorBars, error_variance
from dwsl.regression.evaluation import diagnose, evaluate
from dwsl.regression.model import HeldOut, Predictor, Signs, TargetModel
from dwsl.regression.readings import Readings
from dwsl.weak.measurements import Measurements
from dwsl.weak.raters import Raters

_FIRST_ERROR_VARIANCE = 0.15  # As a share of the target's, until a pilot has measured it.
_LEAST_ERROR_VARIANCE = 0.01
_PILOT_ROWS = 3000
_CALIBRATION_ROWS = 20_000
_MOST_FOREST_ROWS = 40_000
_MOST_PLAIN_GRAPH_LABELS = 1000
_MOST_RIDGE_FEATURES = 2000
_LIMIT_ROUNDS = 5
_FEWEST_FOR_SKEW = 50


class TargetFit:
    def __init__(
        self,
        Z: np.ndarray,
        labels: Measurements,
        unlabelled: np.ndarray,
        answer_counts: dict[Any, int] | None,
        seed: int,
    ) -> None:
        """``labels`` are one target's, for the rows of ``Z``."""
        self._Z, self._labels, self._seed = Z, labels, seed
        self._weight = (
            np.ones(len(Z)) if labels.weight is None else labels.weight / labels.weight.mean()
        )
        self._folds = assign_folds(len(Z), seed, labels.group)
        self._space = Embedding.fit(np.concatenate([Z[:: 1 + len(Z) // 30_000], unlabelled]))
        centre = float(labels.value.mean())
        self._units = centre, float(labels.value.std()) or abs(centre) * 1e-6 or 1.0
        with stage("weigh labels"):
            self._weigh_labels(answer_counts)
        with stage("fit guide"):
            examples = self._examples()
            entries = self._entries(examples, unlabelled)
            fits, weights = fit_members(entries, fixed_targets(examples), self._folds, seed)
        with stage("fit graph"):
            predictor, held_out, members = self._combine(fits, weights, examples, unlabelled)
        with stage("calibrate"):
            self.model, self.held_out = self._calibrate(predictor, held_out, members)
            self.evaluation = evaluate(
                self.model,
                self.held_out.forecast,
                labels,
                self._weight,
                self._some(5 * _CALIBRATION_ROWS),
            )

    def diagnose(self) -> dict[str, np.ndarray]:
        return diagnose(self.model, self.held_out.forecast, self._labels, self._seed)

    def _weigh_labels(self, answer_counts: dict[Any, int] | None) -> None:
        """Settles the raters, a value for each limit, and the model error in the weights."""
        self._raters: Raters | None = None
        self._readings = readings = Readings.of(self._labels, *self._units, None)
        self._values = readings.value.copy()
        self._error_variance = _FIRST_ERROR_VARIANCE
        if answer_counts:
            self._fit_raters(answer_counts, np.zeros(len(self._Z)))
            self._fit_raters(answer_counts, self._pilot(np.arange(len(self._Z))))
        limited = readings.limited
        rows = np.arange(len(self._Z)) if len(limited) else self._some(_PILOT_ROWS)
        are_unequal = np.ptp(self._readings.variance) > 0
        for _ in range(_LIMIT_ROUNDS if len(limited) else 1 if are_unequal else 0):
            prediction = self._pilot(rows)
            self._error_variance = error_variance(
                prediction, self._readings.take(rows), self._weight[rows]
            )
            if len(limited):  # EM: a limit stands for the mean of what lies beyond it.
                spread = np.full(len(limited), self._error_variance)
                _, beyond, _ = readings.take(limited).update(prediction[limited], spread)
                self._values[limited] = beyond

    def _fit_raters(self, answer_counts: dict[Any, int], prediction: np.ndarray) -> None:
        centre, scale = self._units
        totals = np.array(list(answer_counts.values()))
        self._raters = Raters.fit(
            tuple(answer_counts), totals, self._labels.answers, centre + scale * prediction
        )
        self._readings = Readings.of(self._labels, centre, scale, self._raters)
        self._values = self._readings.value

    def _pilot(self, rows: np.ndarray) -> np.ndarray:
        entry = Entry("pilot", KernelLearner(self._space, work=1e8), self._examples().take(rows))
        folds = fewer_folds(self._folds[rows], 4)
        return fit_member(entry, folds, self._seed).held_out[:, 0].astype(np.float64)

    def _examples(self) -> Examples:
        variance = self._readings.weighing_variance() + max(
            self._error_variance, _LEAST_ERROR_VARIANCE
        )
        weight = self._weight / variance
        return Examples.of(self._Z, self._values[:, None], weight / weight.mean())

    def _entries(self, examples: Examples, unlabelled: np.ndarray) -> list[Entry]:
        n = len(examples)
        entries = [
            Entry("kernel", KernelLearner(self._space), examples),
            Entry("trees", BoostingLearner(600 if n <= _MOST_FOREST_ROWS else 150), examples),
        ]
        if n <= _MOST_FOREST_ROWS:
            entries.append(Entry("random trees", BoostingLearner(600, randomised=True), examples))
            entries.append(Entry("forest", ForestLearner(0.8), examples))
        if n <= _MOST_PLAIN_GRAPH_LABELS and len(unlabelled) >= n:
            entries.append(Entry.of_graph(examples, unlabelled, self._space, self._seed))
        if examples.width <= _MOST_RIDGE_FEATURES:
            entries.append(Entry("linear", ridge_learner, examples))
        return entries

    def _combine(
        self, kept: list[Fitted], weights: np.ndarray, examples: Examples, unlabelled: np.ndarray
    ) -> tuple[Predictor, np.ndarray, np.ndarray]:
        members = np.array([fit.held_out[:, 0] for fit in kept], np.float64)
        guide = Predictor(tuple(fit.member for fit in kept), weights, None, self._bounds())
        first = kept[0].member.folds[0]
        metric = first.embedding if isinstance(first, KernelRidge) else self._space
        correction, held_out, graph = fit_correction(
            examples,
            weights @ members,
            lambda Z: guide(Z)[0],
            unlabelled,
            metric,
            self._folds,
            self._seed,
        )
        self.chosen = {
            "guide": {
                fit.member.name: round(float(w), 3) for fit, w in zip(kept, weights, strict=True)
            },
            "graph": graph,
            "labels_used": len(examples),
        }
        return replace(guide, correction=correction), np.clip(held_out, *guide.bounds), members

    def _bounds(self) -> np.ndarray:
        """A target with a long tail on one side has a floor on the other, near its lowest label."""
        readings, (centre, scale) = self._readings, self._units
        precise = readings.value[readings.variance < 0.01]
        values = precise if len(precise) >= _FEWEST_FOR_SKEW else readings.value
        skew = max(map(_skew, (values, readings.value)), key=abs)
        if skew <= 0:
            return np.array(
                [-np.inf, values.max() if skew and not len(readings.limited) else np.inf]
            )
        floor = min([values.min(), *readings.lower[readings.limited]])
        zero = -centre / scale
        # Under a detection limit the floor is unknown, but a positive target stays positive.
        return np.array([max(floor, zero) if values.min() > zero else floor, np.inf])

    def _calibrate(
        self, predictor: Predictor, held_out: np.ndarray, members: np.ndarray
    ) -> tuple[TargetModel, HeldOut]:
        rows = self._some(_CALIBRATION_ROWS)
        support = Support.of(self._Z, self._seed)
        readings = self._readings.take(rows).expected_at(held_out[rows])
        weight = self._weight[rows]
        fit = self._fit_local_error(rows, held_out[rows], readings)
        local = fit.member(self._Z)[:, 0] if len(rows) < len(self._Z) else np.empty(len(rows))
        local[rows] = fit.held_out[:, 0]
        # A landmark is no distance from itself, but a new row like it would be.
        distance = support.distance(self._Z) / support.typical
        raw = Signs.raw(
            held_out, members, local, np.where(distance < 0.01, np.median(distance), distance)
        )
        signs = Signs.of(raw[:, rows])
        bars = ErrorBars.fit(held_out[rows], signs(raw[:, rows]), readings, weight)
        model = TargetModel(*self._units, predictor, fit.member, signs, bars, support, self._raters)
        return model, HeldOut(self._labels.rows, np.stack([held_out, bars.scale(signs(raw))]))

    def _fit_local_error(
        self, rows: np.ndarray, held_out: np.ndarray, readings: Readings
    ) -> Fitted:
        """Small trees that learn where the error is above or below its usual size, as a ratio."""
        weight = self._weight[rows]
        usual = error_variance(held_out, readings, weight)
        share = usual / (usual + readings.variance)
        size = np.abs(self._values[rows] - held_out) * np.sqrt(share / usual)
        excess = (np.minimum(size / (size.mean() + 1e-12), 6) - 1) / share
        examples = Examples.of(self._Z[rows], excess[:, None], np.maximum(weight * share**2, 1e-12))
        folds = fewer_folds(self._folds[rows], 3)
        entry = Entry("local error", BoostingLearner(30, most_leaves=10), examples)
        return fit_member(entry, folds, self._seed)

    def _some(self, most: int) -> np.ndarray:
        return some_rows(len(self._Z), most, self._seed)


def _skew(values: np.ndarray) -> float:
    """0 unless it is both clear and large enough to matter."""
    if len(values) < _FEWEST_FOR_SKEW or np.ptp(values) < 1e-6:
        return 0.0
    skew = stats.skew(values)
    return skew if abs(skew) > max(0.35, 2.5 * np.sqrt(6 / len(values))) else 0.0
