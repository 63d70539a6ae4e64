"""One step of Adam, fused so that the parameters are read once."""

import numpy as np

from dwsl.kernels.jit import kernel


@kernel
def adam_step(
    vectors: np.ndarray,
    gradient: np.ndarray,
    scale: float,
    penalties: np.ndarray,
    rate: float,
    step: int,
) -> None:
    """``vectors`` holds the weights, their running average, and the two moments."""
    weights = vectors[0]
    average = vectors[1]
    first = vectors[2]
    second = vectors[3]
    size = np.float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    # The average forgets at a rate that keeps it over about the last tenth of the steps.
    fresh = np.float32(max(10 / (step + 10), 0.002))
    by = np.float32(scale)
    for j in range(len(weights)):
        g = gradient[j] * by + penalties[j] * weights[j]
        # A dead unit's numbers would decay into subnormals, which are very slow.
        g = g if abs(g) > np.float32(1e-12) else np.copysign(np.float32(1e-12), weights[j])
        first[j] += np.float32(0.1) * (g - first[j])
        second[j] += np.float32(0.01) * (g * g - second[j])
        weights[j] -= size * first[j] / (np.sqrt(second[j]) + np.float32(1e-8))
        average[j] += fresh * (weights[j] - average[j])
