"""Nearest centroids, for all the partitions of an ensemble at once."""

from typing import Any

import numpy as np

from dwsl.kernels.jit import inlined, kernel
from dwsl.kernels.pairs import pack_tile, pair_quad_products
from dwsl.kernels.simd import LANES, if_less, load, splat, store
from dwsl.kernels.tiles import QUAD, quad_products, standardise_into, transpose_into


@inlined
def _nearest_in(tile: np.ndarray, quads: np.ndarray, first: int, last: int, paired: bool) -> Any:
    """Each lane's smallest function among ``quads[first:last]``. The first wins a tie."""
    least, winner = splat(np.inf), splat(0)
    for q in range(first, last):
        a, b, c, e = pair_quad_products(tile, quads[q]) if paired else quad_products(tile, quads[q])
        ab, ce = if_less(b, a, b, a), if_less(e, c, e, c)
        which = if_less(
            ce, ab, if_less(e, c, splat(3), splat(2)), if_less(b, a, splat(1), splat(0))
        )
        score = if_less(ce, ab, ce, ab)
        winner = if_less(score, least, which + splat(QUAD * (q - first)), winner)
        least = if_less(score, least, score, least)
    return winner


@kernel
def assign_cells(
    X: np.ndarray,
    mean: np.ndarray,
    inverse_scale: np.ndarray,
    quads: np.ndarray,
    quad_bounds: np.ndarray,
    paired: bool,
    word_bounds: np.ndarray,
    radix: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Standardise, find each partition's nearest centroid, and pack the ids into ``cells``.

    Partition l owns ``quads[quad_bounds[l]:quad_bounds[l + 1]]``, which hold |c|^2 - 2 c.x,
    in the fixed point of ``pairs`` if ``paired``.
    ``cells`` is words x rows; word w sums id * radix over the partitions in ``word_bounds[w:w+2]``.
    """
    rows = np.zeros((LANES, X.shape[1]), np.float32)
    tile = np.empty((X.shape[1], LANES), np.float32)
    operand = np.empty((quads.shape[1] - 1, LANES), np.float32) if paired else tile
    lanes = np.empty(LANES, np.float32)
    for start in range(0, len(X), LANES):
        standardise_into(X, start, mean, inverse_scale, rows)
        transpose_into(rows, 0, tile)
        if paired:
            pack_tile(tile, operand)
        for word in range(len(cells)):
            packed = splat(0)
            for part in range(word_bounds[word], word_bounds[word + 1]):
                winner = _nearest_in(
                    operand, quads, quad_bounds[part], quad_bounds[part + 1], paired
                )
                packed = packed + winner * splat(radix[part])
            store(lanes, 0, packed)
            out = cells[word, start : start + LANES]
            for lane in range(len(out)):
                out[lane] = np.int32(lanes[lane])


@inlined
def _draw(cumulative: np.ndarray, uniform: float) -> int:
    low = 0
    high = len(cumulative) - 1
    target = uniform * cumulative[-1]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if cumulative[middle] <= target else (low, middle)
    return low


@kernel
def seed_rows(tiles: np.ndarray, norms: np.ndarray, n: int, uniforms: np.ndarray) -> np.ndarray:
    """Greedy k-means++: draw candidates by squared distance, and keep the best at each step.

    ``uniforms`` is K x trials, with trials a multiple of QUAD. Returns K row numbers.
    """
    d, trials = tiles.shape[1], uniforms.shape[1]
    chosen = np.empty(len(uniforms), np.int64)
    candidates = np.empty(trials, np.int64)
    quad = np.empty((d + 1, QUAD), np.float32)
    nearest = np.zeros(len(norms), np.float32)
    trial_nearest = np.empty((trials, len(norms)), np.float32)
    cumulative = np.empty(n)
    for i in range(n):
        nearest[i], cumulative[i] = np.inf, i + 1
    for step in range(len(uniforms)):
        for trial in range(trials):
            # Every trial of the first step is the same row, or each partition would start central.
            row = candidates[trial] = _draw(cumulative, uniforms[step, trial if step else 0])
            for j in range(d):
                quad[j, trial % QUAD] = -2 * tiles[row // LANES, j, row % LANES]
            quad[d, trial % QUAD] = norms[row]
            if trial % QUAD == QUAD - 1:
                _shorten(tiles, norms, quad, nearest, trial_nearest[trial + 1 - QUAD : trial + 1])
        best = _least_sum(trial_nearest)
        chosen[step], total = candidates[best], 0.0
        for i in range(n):
            nearest[i] = max(trial_nearest[best, i], 0)
            total += nearest[i]
            cumulative[i] = total
    return chosen


@inlined
def _shorten(
    tiles: np.ndarray, norms: np.ndarray, quad: np.ndarray, nearest: np.ndarray, out: np.ndarray
) -> None:
    """The squared distance to the nearest seed, were each of four candidates added."""
    for t in range(len(tiles)):
        norm = load(norms, t * LANES)
        known = load(nearest, t * LANES)
        for k, product in enumerate(quad_products(tiles[t], quad)):
            distance = product + norm
            store(out, k * len(norms) + t * LANES, if_less(distance, known, distance, known))


@inlined
def _least_sum(rows: np.ndarray) -> int:
    best, least = 0, np.inf
    for k in range(len(rows)):
        total = 0.0
        for i in range(rows.shape[1]):
            total += rows[k, i]
        if total < least:
            best, least = k, total
    return best
