"""LRCMRegressor in memory, beside two expert pipelines."""

import numpy as np

from benchmarks import lrcm_peers as peers
from benchmarks.common import Table, geometric_mean, timed
from dwsl import LRCMRegressor

FEW, MANY = tuple(range(2, 12)), tuple(range(100, 110))
CASES = [
    (4_000_000, 10, FEW),
    (2_000_000, 10, MANY),
    (2_000_000, 64, FEW),
    (1_000_000, 64, MANY),
    (1_300_000, 27, tuple(range(20, 70, 7))),
    (1_000_000, 768, FEW),
]


def blobs(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d), np.float32)
    X += 2 * rng.standard_normal((40, d), np.float32)[rng.integers(40, size=n)]
    y = np.where(rng.random(n) < 0.2, X[:, 0].astype(float) + X[:, 1], np.nan)
    return X, y, rng.random(n)


def compare(n, d, n_clusters):
    """Seconds for dwsl, scikit-learn and faiss, and dwsl's inertia over the better peer's."""
    X, y, y_std = blobs(n, d)

    def ours():
        model = LRCMRegressor(n_clusters).fit(X, y, y_std=y_std)
        return model, model.transduction_

    seconds, (model, _) = timed(ours, 4)
    runs = [
        timed(lambda find=find: peers.pipeline(find, X, y, y_std, n_clusters), 2)
        for find in (peers.sklearn_codes, peers.faiss_codes)
    ]
    Z = peers.standardised(X)
    best = min(peers.inertia(Z, codes) for _, (codes, _) in runs)
    return seconds, runs[0][0], runs[1][0], peers.inertia(Z, model.codes_) / best


def run():
    header = "Rows", "Features", "Clusters", "dwsl, s", "scikit-learn, s", "faiss, s"
    table = Table("WSR-LRCM in memory", *header, "Speed-up", "Inertia ratio")
    ratios = []
    for n, d, n_clusters in CASES:
        *seconds, inertia = compare(n, d, n_clusters)
        ratio = min(seconds[1:]) / seconds[0]
        ratios += [ratio] * (d <= 64)
        table.row(n, d, f"{n_clusters[0]}-{n_clusters[-1]}", *seconds, ratio, inertia)
    print(f"\nGeometric mean speed-up up to 64 features: {geometric_mean(ratios):.1f}")
