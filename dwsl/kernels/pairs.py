"""The products of ``tiles``, in 16-bit fixed point, for wide rows.

Each row and each slope is scaled to the same length, so no sum can overflow and a product is off
by about 1e-5 of the product of their lengths.
"""

from typing import Any

import numpy as np

from dwsl.kernels.jit import inlined
from dwsl.kernels.simd import (
    LANES,
    add_pair_products,
    load,
    pack_pair,
    splat,
    sqrt,
    store,
    unpack_total,
)
from dwsl.kernels.tiles import as_quads

_LENGTH = 32_000.0


def as_pair_quads(slopes: np.ndarray, constants: np.ndarray) -> np.ndarray:
    """Each quad is (pairs + 2) x 4: the slopes, the unit that they count in, and the constants."""
    unit = np.linalg.norm(slopes, axis=1, keepdims=True) / _LENGTH + 1e-30
    whole = np.pad(np.rint(slopes / unit), ((0, 0), (0, slopes.shape[1] % 2))).astype("<i2")
    return as_quads(np.hstack([whole.view("<f4"), unit.astype(np.float32)]), constants)


@inlined
def pack_tile(tile: np.ndarray, pairs: np.ndarray) -> None:
    """``pairs`` is (pairs + 1) x LANES, with each row's unit last."""
    d, squares = len(tile), splat(1e-20)
    for j in range(d):
        squares = squares + load(tile, j * LANES) * load(tile, j * LANES)
    scale = splat(_LENGTH) / sqrt(squares)
    for j in range(0, d, 2):
        high = load(tile, (j + 1) * LANES) if j + 1 < d else splat(0)
        store(pairs, j // 2 * LANES, pack_pair(load(tile, j * LANES) * scale, high * scale))
    store(pairs, (len(pairs) - 1) * LANES, splat(1) / scale)


@inlined
def pair_quad_products(pairs: np.ndarray, quad: np.ndarray) -> tuple[Any, Any, Any, Any]:
    last = len(pairs) - 1
    a = b = c = e = splat(0)
    for j in range(last):
        x = load(pairs, j * LANES)
        a = add_pair_products(a, x, splat(quad[j, 0]))
        b = add_pair_products(b, x, splat(quad[j, 1]))
        c = add_pair_products(c, x, splat(quad[j, 2]))
        e = add_pair_products(e, x, splat(quad[j, 3]))
    unit = load(pairs, last * LANES)
    return (
        unpack_total(a) * unit * splat(quad[last, 0]) + splat(quad[last + 1, 0]),
        unpack_total(b) * unit * splat(quad[last, 1]) + splat(quad[last + 1, 1]),
        unpack_total(c) * unit * splat(quad[last, 2]) + splat(quad[last + 1, 2]),
        unpack_total(e) * unit * splat(quad[last, 3]) + splat(quad[last + 1, 3]),
    )
