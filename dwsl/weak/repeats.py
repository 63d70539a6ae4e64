"""Several measurements of one row, merged into one."""

import numpy as np

from dwsl.weak.measurements import Measurements


def merge_repeats(
    rows: np.ndarray, measured: Measurements
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The distinct ``rows``, which are sorted, with a value, std, lower and upper for each.

    Exact values outrank uncertain ones, and values outrank limits. Uncertain values are weighted by
    their precision, exact ones that disagree get the error of their mean, and limits are joined.
    """
    distinct, starts, member = np.unique(rows, return_index=True, return_inverse=True)

    def total(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.nan_to_num(values.astype(float)), starts)

    is_value = np.isnan(measured.lower) & ~np.isnan(measured.value)
    is_exact = is_value & (measured.std == 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        n_exact = total(is_exact)
        weight = np.where(n_exact[member] > 0, is_exact, np.where(is_value, measured.std**-2, 0))
        value = total(weight * measured.value) / total(weight)
        scatter = np.sqrt(
            total(weight * (measured.value - value[member]) ** 2) / (n_exact * (n_exact - 1))
        )
        std = np.where(n_exact > 0, scatter, total(weight) ** -0.5)
    only_limits = np.isnan(value)
    lower = np.where(only_limits, np.fmin.reduceat(measured.lower, starts), np.nan)
    upper = np.where(only_limits, np.fmax.reduceat(measured.upper, starts), np.nan)
    return distinct, {
        "value": value,
        "std": np.where(only_limits, 0, std),
        "lower": lower,
        "upper": upper,
    }
