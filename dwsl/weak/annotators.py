"""A confusion matrix for each annotator of class labels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dwsl.errors import InputError
from dwsl.stored import stored
from dwsl.weak.noise import shrunk, tally
from dwsl.weak.votes import Answers

_MOST_ENTRIES = 20_000_000
_POOLED_ANSWERS = 5  # How many answers the other annotators' accuracy counts for.
_CHANCE_OF_A_PERSON = 1e-3
_FIRST_ACCURACY = 0.75


def count_answers(answers: Answers, shape: tuple[int, int]) -> np.ndarray:
    """Annotators x labels."""
    cells = answers.annotator.astype(np.intp) * shape[1] + answers.label
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


@stored("Annotators")
@dataclass(frozen=True)
class Annotators:
    """``matrix[a, z, y]`` is P(a answers z | class y).

    A person's columns sum to 1, since being asked says nothing. A rule names one class or abstains,
    so its one row is the chance that it fires, and its silence counts too.
    """

    names: tuple[Any, ...]
    answers: np.ndarray  # Annotators x labels, over all the rows.
    is_rule: np.ndarray
    matrix: np.ndarray
    prior: np.ndarray

    @classmethod
    def first_guess(cls, names: tuple[Any, ...], answers: np.ndarray, n_rows: int) -> Annotators:
        c, totals = answers.shape[1], answers.sum(axis=1)
        if answers.size * c > _MOST_ENTRIES:
            raise InputError(
                f"{len(names)} annotators of {c} classes need {answers.size * c} confusion "
                f"entries, and the limit is {_MOST_ENTRIES}; merge annotators with few answers"
            )
        one_sided = (np.count_nonzero(answers, axis=1) == 1) & (totals < n_rows)
        # A person with few answers may give the same one by chance. Among rules it is a rule.
        chance = ((answers.sum(axis=0) + 1) / (totals.sum() + c))[answers.argmax(axis=1)] ** totals
        is_rule = one_sided & (
            (chance < _CHANCE_OF_A_PERSON / len(names))
            | (totals[one_sided].sum() > totals.sum() / 2)
        )
        person = np.where(np.eye(c), _FIRST_ACCURACY, (1 - _FIRST_ACCURACY) / (c - 1))
        rule = np.minimum(answers[:, :, None] / n_rows * c * person, 0.9)
        return cls(
            names,
            answers,
            is_rule,
            np.where(is_rule[:, None, None], rule, person),
            np.full(c, 1 / c),
        )

    def log_likelihood_of(self, given: Answers) -> np.ndarray:
        table, all_silent = self._log_table
        votes = np.ones(len(given.label), np.float32), self._cells(given), given.bounds
        return sparse.csr_array(votes, (len(given), len(table))) @ table + all_silent

    def refitted(self, given: Answers, belief: np.ndarray) -> Annotators:
        """The M step of EM. ``belief`` is rows x classes, and a row's weight is its sum."""
        counts = tally(self._cells(given), belief, self.answers.size, given.row)
        counts = counts.reshape(self.matrix.shape)
        matrix = self.matrix.copy()
        mass = belief.sum(axis=0) + 1
        if (people := ~self.is_rule).any():
            matrix[people] = _people(counts[people])
        if (rules := self.is_rule).any():
            # The first guess stands for some firings, which keeps a rare rule on its own class.
            start = Annotators.first_guess(self.names, self.answers, int(self.answers.sum()))
            guess = start.matrix[rules]
            guess /= np.maximum(guess.sum(axis=(1, 2), keepdims=True), 1e-30)
            matrix[rules] = np.minimum((counts[rules] + _POOLED_ANSWERS * guess) / mass, 0.99)
        return replace(self, matrix=matrix, prior=mass / mass.sum())

    def table(self, classes: tuple[Any, ...]) -> pd.DataFrame:
        joint = self.matrix * self.prior
        right = np.trace(joint, axis1=1, axis2=2) / joint.sum(axis=(1, 2))
        named = [classes[k] for k in self.answers.argmax(axis=1)]
        columns = {
            "answers": self.answers.sum(axis=1),
            "accuracy": right,
            "kind": np.where(self.is_rule, "rule", "annotator"),
            "rule_class": pd.array(
                [n if r else None for n, r in zip(named, self.is_rule, strict=True)], object
            ),
            "confusion": list(self.matrix),
        }
        return pd.DataFrame(columns, pd.Index(self.names, name="annotator"))

    def _cells(self, given: Answers) -> np.ndarray:
        return given.annotator * np.int32(self.answers.shape[1]) + given.label

    @cached_property
    def _log_table(self) -> tuple[np.ndarray, np.ndarray]:
        """What each answer adds to the log-likelihood of a row on which every rule is silent."""
        silent = np.log1p(-self.matrix.sum(axis=1) * self.is_rule[:, None])
        table = np.log(np.maximum(self.matrix, 1e-12)) - silent[:, None]
        by_answer = table.reshape(self.answers.size, -1).astype(np.float32)
        return by_answer, silent.sum(axis=0).astype(np.float32)


def _people(counts: np.ndarray) -> np.ndarray:
    """Each is shrunk towards their own accuracy with the crowd's pattern of mistakes."""
    c = counts.shape[-1]
    crowd = counts.sum(axis=0) + 1 / c + np.eye(c)
    crowd /= crowd.sum(axis=0)
    expected = np.einsum("azy,y->a", counts, 1 - crowd.diagonal())
    wrong = counts.sum(axis=(1, 2)) - np.trace(counts, axis1=1, axis2=2)
    pooled = _POOLED_ANSWERS * (1 - crowd.diagonal().mean())
    carelessness = (wrong + pooled) / (expected + pooled)
    error = np.clip(carelessness[:, None] * (1 - crowd.diagonal()), 1e-3, 1 - 0.5 / c)[:, None]
    mistakes = np.where(np.eye(c), 0, crowd / (1 - crowd.diagonal()))
    return shrunk(counts, error * mistakes + (1 - error) * np.eye(c))
