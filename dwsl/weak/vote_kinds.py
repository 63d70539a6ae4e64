"""Whether a set of votes comes from people or from rules, as far as the votes alone can tell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dwsl.weak.votes import Answers

_MOST_COUNTED = 64  # Rows with more answers are counted with those that have this many.
_PLANNED_SHARE = 0.8


@dataclass(frozen=True)
class VoteCounts:
    """Sums over blocks of votes."""

    answers: np.ndarray  # Annotators x labels.
    rows_with: np.ndarray  # How many rows have 0, 1, 2 and so on answers.
    several: int  # Rows that more than one annotator answered.

    @classmethod
    def of(cls, given: Answers, shape: tuple[int, int]) -> VoteCounts:
        answers = np.bincount(given.cells(shape[1]), minlength=shape[0] * shape[1])
        rows_with = np.bincount(
            np.minimum(given.counts, _MOST_COUNTED), minlength=_MOST_COUNTED + 1
        )
        firsts = given.bounds[:-1][given.counts > 0]
        lowest, highest = (f.reduceat(given.annotator, firsts) for f in (np.minimum, np.maximum))
        return cls(answers.reshape(shape), rows_with, int(np.count_nonzero(lowest != highest)))

    def __add__(self, other: VoteCounts) -> VoteCounts:
        return VoteCounts(
            self.answers + other.answers,
            self.rows_with + other.rows_with,
            self.several + other.several,
        )

    @property
    def has_several_on_most_rows(self) -> bool:
        """Of the rows that have any."""
        return bool(self.several > self.rows_with[1:].sum() / 2)

    def kind(self) -> str | None:
        """ "rules", "people", or None if it depends on whether the features say who answers.

        They are rules if most votes are from sources that only ever name one class, more than
        chance explains. One such source among people is a careless person. People are dealt their
        rows, so a fixed number of answers a row is a sign of them.
        """
        totals = self.answers.sum(axis=1)
        is_one_sided = np.count_nonzero(self.answers, axis=1) == 1
        shares = self.answers.sum(axis=0) / max(totals.sum(), 1)
        by_chance = (shares ** totals[:, None]).sum(axis=1)
        if (shares.max() == 1 and len(totals) > 1) or (
            totals @ (is_one_sided - by_chance) > totals @ (1 - by_chance) / 2
        ):
            return "rules"
        answered = self.rows_with[1:]
        return "people" if answered.max() >= _PLANNED_SHARE * answered.sum() else None
