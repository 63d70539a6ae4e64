"""The classifiers that are cross-fitted on the sample: trees, the graph, and their blend."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from dwsl.classification.calibration import (
    Link,
    calibrate,
    with_noise_from,
)
from dwsl.classification.sample import Sample
from dwsl.classification.supervision import Supervision
from dwsl.engine.progress import stage
from dwsl.kernels.probabilities import softmax
from dwsl.learners.boosting import BoostingLearner
from dwsl.learners.committee import Entry, Member, fit_member, fit_members
from dwsl.learners.crossfit import fewer_folds
from dwsl.learners.embedding import Embedding
from dwsl.learners.examples import Examples
from dwsl.learners.forest import ForestLearner
from dwsl.learners.kernel_ridge import KernelLearner
from dwsl.learners.linear import PENALTIES, LinearLearner
from dwsl.stored import stored

_MOST_CALIBRATION_VALUES = 200_000
_MOST_FOREST_ROWS = 40_000
_MOST_GRAPH_LABELS = 5000
_MOST_BOOSTED_CLASSES = 30
_STEPS_ON_ALL_VOTES = 3


@stored("Committee")
@dataclass(frozen=True)
class Committee:
    members: tuple[Member, ...]
    weights: np.ndarray
    link: Link

    def __call__(self, Z: Any) -> np.ndarray:
        """Logits."""
        pairs = zip(self.weights, self.members, strict=True)
        return self.link(reduce(add, (weight * member(Z) for weight, member in pairs)))


@dataclass(frozen=True)
class Limits:
    """What the user has fixed for the linear model and the trees."""

    l2: float | None = None
    max_iter: int | None = None

    def linear(self) -> LinearLearner:
        return LinearLearner(PENALTIES if self.l2 is None else (self.l2,), self.max_iter or 60)

    def boosting(self, most_trees: int, n_classes: int) -> BoostingLearner:
        rounds = self.max_iter or max(most_trees // n_classes, 30)
        return BoostingLearner(rounds, 1.0 if self.l2 is None else self.l2)


@dataclass(frozen=True)
class CommitteeFit:
    committee: Committee
    supervision: Supervision
    held_out: np.ndarray  # Probabilities.
    settings: dict[str, Any]


def fit_committee(
    sample: Sample, supervision: Supervision, names: list[str], limits: Limits, learn_noise: bool
) -> CommitteeFit:
    targets = regression_targets(sample, supervision)
    entries = committee_entries(sample, supervision, targets, names, limits)
    with stage("fit models"):
        is_light = names == ["linear"]
        fits, weights = fit_members(entries, targets, sample.folds, sample.seed, is_light)
    scores = np.tensordot(weights, [fit.held_out for fit in fits], 1).astype(np.float32)
    link, learnt, held_out = _calibrated(scores, sample, supervision, learn_noise)
    committee = Committee(tuple(fit.member for fit in fits), weights.astype(np.float32), link)
    settings = {
        fit.member.name: {"weight": round(float(weight), 3), "setting": fit.setting}
        for fit, weight in zip(fits, weights, strict=True)
    }
    return CommitteeFit(committee, learnt, held_out, settings)


def choose_members(sample: Sample, supervision: Supervision) -> list[str]:
    """Those that are worth their time on a sample of this size."""
    n = len(sample.weight)
    is_optimistic = supervision.method == "osl"
    wanted = {
        "trees": supervision.n_classes <= _MOST_BOOSTED_CLASSES,
        "kernel": not is_optimistic,
        "forest": not is_optimistic and n <= _MOST_FOREST_ROWS,
        "graph": not is_optimistic and n <= _MOST_GRAPH_LABELS,
        "linear": True,
    }
    return [name for name, is_wanted in wanted.items() if is_wanted]


def choose_penalty(sample: Sample, supervision: Supervision) -> float:
    """The linear model's. It is a prior, so what suits the sample also suits more rows."""
    entry = Entry(
        "linear", LinearLearner(), supervision.examples(sample.Z, sample.labels, sample.weight)
    )
    with stage("choose penalty"):
        return fit_member(entry, fewer_folds(sample.folds, 3), sample.seed, is_light=True).setting


def regression_targets(sample: Sample, supervision: Supervision) -> Examples:
    """Virtual labels, for the members that are fitted by least squares.

    A likelihood gives the posterior q under the class prior. E[q | class] is a matrix C that the
    q themselves estimate, and C^-1 q is the virtual label of least variance.
    """
    labels, weight = sample.labels, sample.weight
    if supervision.method not in ("forward", "osl"):
        return replace(supervision.examples(sample.Z, labels, weight), loss=None)
    logs = supervision.log_likelihood(labels)
    is_weak = ~labels.is_trusted()
    q = softmax(logs + np.log(sample.class_prior(supervision)).astype(np.float32))
    if is_weak.any():
        weak = q[is_weak]
        root = np.sqrt(weight[is_weak] @ q[is_weak] + 1e-9)
        spectrum, basis = np.linalg.eigh((weak.T * weight[is_weak]) @ weak / np.outer(root, root))
        # Directions that the labels barely show are amplified no more than the typical one.
        gain = 1 / np.maximum(spectrum, max(np.median(spectrum[:-1]) / 2, 0.01))
        q[is_weak] = weak @ ((basis * gain) @ basis.T * root / root[:, None])
        weight = np.where(is_weak, weight, weight * min(gain[:-1].mean(), 10))
    return Examples.of(sample.Z, q, weight)


def committee_entries(
    sample: Sample, supervision: Supervision, targets: Examples, names: list[str], limits: Limits
) -> list[Entry]:
    by_loss = supervision.examples(sample.Z, sample.labels, sample.weight)
    needs_space = {"kernel", "quick kernel", "graph"} & set(names)
    space: Any = (
        Embedding.fit(np.concatenate([sample.Z, sample.unlabelled])) if needs_space else None
    )
    recipes: dict[str, tuple[Any, Examples]] = {
        "linear": (limits.linear(), by_loss),
        "trees": (
            limits.boosting(700 if len(names) > 1 else 3000, targets.outputs),
            by_loss,
        ),
        "kernel": (KernelLearner(space), targets),
        "quick kernel": (KernelLearner(space, work=1e9), targets),
        "forest": (ForestLearner(0.4), targets),
    }
    return [
        Entry.of_graph(targets, sample.unlabelled, space, sample.seed)
        if name == "graph"
        else Entry(name, *recipes[name])
        for name in names
    ]


def _calibrated(
    scores: np.ndarray, sample: Sample, supervision: Supervision, learn_noise: bool
) -> tuple[Link, Supervision, np.ndarray]:
    """The link, the noise that goes with it, and the held-out probabilities."""
    rows = sample.some_rows(_MOST_CALIBRATION_VALUES // supervision.n_classes)
    # Rules read the same features as the model, so agreeing with it is no sign of being right.
    learn_here = learn_noise and not supervision.has_rules and sample.labels.observed[rows].any()
    link, learnt = calibrate(
        scores[rows], sample.labels.take(rows), sample.weight[rows], supervision, learn_here
    )
    held_out = softmax(link(scores))
    if learn_here and supervision.form == "votes" and len(rows) < len(scores):
        for _ in range(_STEPS_ON_ALL_VOTES):  # Many annotators need every row.
            belief = learnt.posterior(sample.labels, held_out) * sample.weight[:, None]
            learnt = with_noise_from(learnt, sample.labels, belief)
    return link, learnt, held_out
