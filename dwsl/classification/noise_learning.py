"""A first estimate of the labels' noise, from a quick model's held-out predictions.

In-sample predictions would call every label right.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from dwsl.classification.calibration import (
    calibrate,
    has_enough_trusted,
    unmixed,
    with_noise_from,
)
from dwsl.classification.committee import (
    Limits,
    committee_entries,
    fit_committee,
    regression_targets,
)
from dwsl.classification.sample import Sample
from dwsl.classification.settings import Settings
from dwsl.classification.supervision import Supervision
from dwsl.learners.committee import fit_member
from dwsl.weak.mixing import Mixing

_MOST_PILOT_ROWS = 10_000
_WORTH_REFINING = 2000  # Rows. With fewer, the first estimate is within its own error.


def learn_noise(sample: Sample, supervision: Supervision, settings: Settings) -> Supervision:
    """``supervision`` holds the starting guess."""
    is_linear = settings.model == "linear"
    is_votes = supervision.form == "votes"
    pilot, limits = (
        ("linear", Limits(settings.l2 or 1.0)) if is_linear else ("quick kernel", Limits())
    )
    some = sample if is_votes else sample.some(_MOST_PILOT_ROWS)
    if is_votes:
        supervision = _from_agreement(sample, supervision)
    elif not has_enough_trusted(sample.labels, supervision.n_classes):
        supervision = _from_pilot(some, supervision, pilot, limits)
    if settings.uses_all_rows and not supervision.has_rules:  # A committee refines it by itself.
        for _ in range(2 if len(some.weight) >= _WORTH_REFINING else 1 if is_votes else 0):
            supervision = fit_committee(some, supervision, [pilot], limits, True).supervision
    return supervision


def _from_pilot(
    sample: Sample, supervision: Supervision, pilot: str, limits: Limits
) -> Supervision:
    noise = supervision.noise
    is_single = supervision.form == "single"
    as_given = replace(supervision, method="weak", noise=None) if is_single else supervision
    (entry,) = committee_entries(
        sample, as_given, regression_targets(sample, as_given), [pilot], limits
    )
    scores = fit_member(entry, sample.folds, sample.seed, is_light=pilot == "linear").held_out
    if is_single and isinstance(noise, Mixing):
        scores = unmixed(scores, sample.labels, sample.weight, noise.label_names)
    return calibrate(scores, sample.labels, sample.weight, supervision, True)[1]


def _from_agreement(sample: Sample, supervision: Supervision) -> Supervision:
    """A few steps of EM on the votes alone.

    Rules overlap, and with more than one step EM takes their overlap for the classes.
    """
    for _ in range(1 if supervision.has_rules else 3):
        annotators: Any = supervision.noise
        prior = np.tile(annotators.prior, (len(sample.weight), 1))
        belief = supervision.posterior(sample.labels, prior)
        supervision = with_noise_from(supervision, sample.labels, belief * sample.weight[:, None])
    return supervision
