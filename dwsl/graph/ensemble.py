"""An ensemble of k-means partitions, and the cells that it gives to rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dwsl.features.scan import Scaler
from dwsl.graph.packing import Packing
from dwsl.kernels.nearest import assign_cells
from dwsl.kernels.tiles import QUAD, as_quads


@dataclass(frozen=True)
class Ensemble:
    centroids: np.ndarray  # All the partitions' centroids, stacked, in standardised coordinates.
    packing: Packing

    def cells(self, X: np.ndarray, scaler: Scaler) -> np.ndarray:
        """Rows x words: this block of the A factor."""
        packing = self.packing
        cells = np.empty((len(packing.words), len(X)), packing.like.dtype)
        layout = *self._quads, packing.word_bounds, packing.radix
        assign_cells(X, scaler.mean, scaler.inverse_scale, *layout, cells)
        return cells.T

    @cached_property
    def _quads(self) -> tuple[np.ndarray, np.ndarray]:
        """|c|^2 - 2 c.x for each centroid, with each partition padded to whole quads."""
        sizes = np.array(self.packing.n_clusters)
        bounds = np.concatenate([[0], np.cumsum(-(-sizes // QUAD))])
        places = np.arange(sizes.sum()) + np.repeat(
            QUAD * bounds[:-1] - sizes.cumsum() + sizes, sizes
        )
        slopes = np.zeros((QUAD * bounds[-1], self.centroids.shape[1]), np.float32)
        constants = np.full(len(slopes), np.inf)
        slopes[places] = -2 * self.centroids
        constants[places] = np.einsum("ij,ij->i", self.centroids, self.centroids)
        return as_quads(slopes, constants), bounds
