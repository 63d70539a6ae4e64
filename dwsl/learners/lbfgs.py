"""Preconditioned L-BFGS that spends as few evaluations as it can."""

from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

Preconditioner = Callable[[np.ndarray], np.ndarray]
# Takes a point and whether curvature is wanted. Gives loss, gradient and perhaps a preconditioner.
Objective = Callable[[np.ndarray, bool], tuple[float, np.ndarray, Preconditioner | None]]

_MEMORY = 12
_ROUNDING = 3e-7  # Of a loss that is computed in float32.


@dataclass(frozen=True)
class Minimum:
    point: np.ndarray
    evaluations: int
    converged: bool


def minimise(
    objective: Objective,
    point: np.ndarray,
    tolerance: float,
    most: int,
    refreshes: Container[int] = (),
    is_newton: bool = False,
) -> Minimum:
    """Stops when the next step promises less than ``tolerance``, and takes that step unchecked.

    Every other step must lower the loss, which is the safeguard where it is not convex.
    Curvature is measured at the start and, while there is more to gain, at the evaluations numbered
    in ``refreshes``. If it ``is_newton``, gains shrink steadily, and what counts is the gain after
    the next.
    """
    loss, gradient, measured = objective(point, True)
    precondition: Preconditioner = measured or np.positive
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    evaluations, gain = 1, 0.0
    while True:
        direction = _direction(gradient, history, precondition)
        slope, step = float(gradient @ direction), 1.0
        # A poor preconditioner understates what is left, so the last gain must be small as well.
        promise = -slope / 2
        is_nearly_there = is_newton and promise < 30 * tolerance and promise**2 < tolerance * gain
        if is_nearly_there or (
            promise < tolerance and gain < (100 if is_newton else 0.2) * tolerance
        ):
            return Minimum(point + direction, evaluations, True)
        while True:
            if evaluations >= most:
                return Minimum(point, evaluations, False)
            refresh = evaluations in refreshes and promise > tolerance
            new_loss, new_gradient, measured = objective(point + step * direction, refresh)
            evaluations += 1
            if new_loss <= loss + 1e-4 * step * slope + _ROUNDING * abs(loss):
                break
            bend = 2 * (new_loss - loss - step * slope) if np.isfinite(new_loss) else np.inf
            step *= np.clip(-step * slope / bend, 0.05, 0.5)
            if -step * slope < tolerance / 100:  # No step helps, as at a kink.
                return Minimum(point, evaluations, True)
        moved, turned = step * direction, new_gradient - gradient
        if (curvature := float(moved @ turned)) > 1e-3 * step * -slope:
            history.append((moved, turned, curvature))
        if measured:
            precondition = measured
            history.clear()
        point = point + moved
        gain = loss - new_loss
        loss = new_loss
        gradient = new_gradient


def _direction(
    gradient: np.ndarray,
    history: deque[tuple[np.ndarray, np.ndarray, float]],
    precondition: Preconditioner,
) -> np.ndarray:
    direction, shares = -gradient, []
    for moved, turned, curvature in reversed(history):
        shares.append(blas.ddot(moved, direction) / curvature)
        direction = blas.daxpy(turned, direction, a=-shares[-1])
    direction = precondition(direction)
    if history:
        _, turned, curvature = history[-1]
        direction *= curvature / (turned @ precondition(turned))
    for (moved, turned, curvature), share in zip(history, reversed(shares), strict=True):
        direction = blas.daxpy(moved, direction, a=share - blas.ddot(turned, direction) / curvature)
    return direction
