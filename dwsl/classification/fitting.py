"""A classifier's fit from start to finish."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dwsl.classification import committee, gradient_models
from dwsl.classification.calibration import starting_noise
from dwsl.classification.committee import Limits
from dwsl.classification.evaluation import diagnose, evaluate
from dwsl.classification.gradient_models import AllRows, GradientFit
from dwsl.classification.model import ClassifierModel, HeldOut, fitted_rows
from dwsl.classification.noise_learning import learn_noise
from dwsl.classification.sample import Census, Sample
from dwsl.classification.settings import Settings
from dwsl.classification.supervision import Supervision
from dwsl.engine.blocks import Blocks
from dwsl.engine.progress import stage
from dwsl.engine.results import Results
from dwsl.engine.workspace import Workspace
from dwsl.features.scan import Names
from dwsl.features.support import Support
from dwsl.learners import sampling
from dwsl.learners.committee import Entry, fit_member
from dwsl.learners.crossfit import Learner, assign_folds
from dwsl.learners.descent import Descent
from dwsl.learners.mlp import Adam
from dwsl.weak.class_labels import ClassLabels

_START_ROWS = 30_000  # For the models that go on to all the rows.
_COMMITTEE_ROWS = 300_000
_PENALTY_ROWS = 10_000


class ClassifierFit:
    """Fits at once. Held-out predictions that the fit did not need are made on first use."""

    def __init__(
        self,
        features: Blocks,
        names: Names,
        labels: ClassLabels,
        settings: Settings,
        workspace: Workspace,
    ) -> None:
        self._features, self._settings = features, settings
        self.census = Census.take(labels, settings.mixing, settings.method == "forward")
        self._draw_sample(names, workspace)
        self.converged, self.chosen = True, settings.describe()
        self.supervision, shift = self._supervise()
        predictor = self._fit_all_rows() if settings.uses_all_rows else self._fit_committee()
        scanned = self.scanned
        support = None if settings.is_sparse else Support.of(scanned.everything(), settings.seed)
        noise: Any = self.supervision.noise
        self.model = ClassifierModel(
            labels.classes, scanned.scaler, predictor, shift, noise, support
        )

    @cached_property
    def held_out(self) -> HeldOut:
        sample = self.sample
        examples = self.supervision.examples(sample.Z, sample.labels, sample.weight)
        with stage("hold out"):
            entry = Entry(self._settings.model, self._learner, examples)
            fit = fit_member(entry, sample.folds, sample.seed, is_light=entry.name == "linear")
        return HeldOut(
            sample.labels.rows,
            fit.held_out,
            replace(fit.member, gives_logits=False) if self._rest else None,
        )

    @cached_property
    def evaluation(self) -> dict[str, Any]:
        sample = self.sample
        return evaluate(
            sample.labels,
            self.held_out.probabilities,
            self.model.shift,
            sample.weight,
            self.supervision,
            self._learns_noise,
        )

    @property
    def diagnostics(self) -> list[dict[str, np.ndarray]]:
        return [
            diagnose(
                self.sample.labels, self.held_out.probabilities, self.supervision, self.sample.seed
            )
        ]

    @cached_property
    def results(self) -> Results:
        labels, model = self.census.labels.blocks, self.model
        describe = partial(
            fitted_rows, model=model, supervision=self.supervision, held=self.held_out
        )
        blocks = self._features.map(describe, labels, self._features.spans)
        no_labels = self.sample.labels.take(np.arange(0))
        like = describe(np.empty((0, self.sample.Z.shape[1])), no_labels, range(0))
        return Results(blocks, like, {"proba": list(map(str, self.model.classes))}).settled()

    def _draw_sample(self, names: Names, workspace: Workspace) -> None:
        settings, census, features = self._settings, self.census, self._features
        labels, seed = census.labels.blocks, settings.seed
        width = len(census.labels.classes) + (1 if settings.is_sparse else len(names))
        size = sampling.bounded(_START_ROWS if settings.uses_all_rows else _COMMITTEE_ROWS, width)
        drawn = sampling.draw(labels, census.strata_of, census.strata, size, seed)
        scanned = sampling.scan_sample(features, names, drawn, seed, not settings.uses_all_rows)
        weight = drawn.weight / drawn.stands_for.mean()
        folds = assign_folds(len(weight), seed, drawn.labels.group, drawn.strata)
        self.scanned = scanned
        self.sample = Sample(scanned.Z, drawn.labels, weight, folds, scanned.unlabelled, seed)
        self._rest = None
        if len(weight) < census.strata.sum():
            scaling = scanned.scaler, scanned.is_tame(features.n_rows)
            self._rest = AllRows(
                features, labels, census.by_block, census.weight, *scaling, workspace
            )

    def _supervise(self) -> tuple[Supervision, np.ndarray]:
        settings, sample, labels = self._settings, self.sample, self.census.labels
        noise: Any = settings.mixing
        weak = sample.labels.observed
        self._learns_noise = (
            noise is None
            and settings.method == "forward"
            and labels.form != "likelihood"
            and bool(weak.any())
        )
        if self._learns_noise:
            noise = self.census.annotators or starting_noise(sample.labels, labels.classes)
        supervision = Supervision(
            labels.form, len(labels.classes), settings.method, settings.brier, noise
        )
        if self._learns_noise:
            with stage("learn noise"):
                supervision = learn_noise(sample, supervision, settings)
        weights = settings.class_weights(labels.classes, lambda: sample.class_prior(supervision))
        if weights is None:
            return supervision, np.zeros(len(labels.classes))
        if settings.uses_all_rows and settings.method != "forward":
            return replace(supervision, class_weight=weights.astype(np.float32)), 0 * weights
        # The best prediction under class weights is the posterior times the weights.
        return supervision, np.log(np.maximum(weights, 1e-30))

    def _fit_committee(self) -> committee.Committee:
        settings, sample = self._settings, self.sample
        names = (
            committee.choose_members(sample, self.supervision)
            if settings.model == "auto"
            else [settings.model]
        )
        fit = committee.fit_committee(
            sample,
            self.supervision,
            names,
            Limits(settings.l2, settings.max_iter),
            self._learns_noise,
        )
        self.supervision = fit.supervision
        self.held_out = HeldOut(sample.labels.rows, fit.held_out)
        self.chosen |= {"members": fit.settings, "labels_used": len(sample.weight)}
        return fit.committee

    def _fit_all_rows(self) -> Any:
        fit = self._fit_by_gradient()
        self._learner: Learner = fit.learner
        self.converged = fit.converged
        self.chosen |= fit.report | {"converged": fit.converged}
        return fit.network

    def _fit_by_gradient(self) -> GradientFit:
        settings = self._settings
        data = (self.sample, self._rest, self.supervision)
        sizes = self.sample.Z.shape[1], *settings.hidden_layers, self.supervision.n_classes
        l2 = self.chosen["l2"] = self._penalty()
        if settings.solver == "gd":
            descent = Descent(
                sizes, l2, settings.dropout, settings.learning_rate or 1.0, settings.max_iter or 40
            )
            return gradient_models.fit_by_descent(*data, descent)
        if settings.model == "linear":
            return gradient_models.fit_linear(*data, l2, settings.max_iter, settings.tol)
        passes = settings.max_iter or int(np.clip(3e6 / sum(self.census.by_block), 3, 300))
        return gradient_models.fit_network(
            *data, Adam(sizes, l2, settings.dropout, settings.learning_rate or 4e-3, passes)
        )

    def _penalty(self) -> float:
        settings = self._settings
        if settings.l2 is not None:
            return settings.l2
        if settings.solver == "gd":
            return float(self.supervision.loss.is_unbounded)
        if settings.model == "mlp":
            return 0.3  # Stopping early does the rest.
        return committee.choose_penalty(self.sample.some(_PENALTY_ROWS), self.supervision)
