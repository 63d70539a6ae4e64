"""WSR-LRCM as an expert would put it together from other libraries."""

import numpy as np
from scipy import linalg, sparse

ROWS_PER_CLUSTER = 256  # What faiss samples by default.


def sklearn_codes(Z, n_clusters):
    from sklearn import config_context
    from sklearn.cluster import KMeans

    rng, codes = np.random.default_rng(0), []
    with config_context(assume_finite=True):
        for seed, k in enumerate(n_clusters):
            sample = Z[rng.choice(len(Z), min(len(Z), ROWS_PER_CLUSTER * k), replace=False)]
            kmeans = KMeans(k, n_init=1, max_iter=25, random_state=seed).fit(sample)
            codes.append(kmeans.predict(Z))
    return np.column_stack(codes)


def faiss_codes(Z, n_clusters):
    import faiss

    codes = []
    for seed, k in enumerate(n_clusters):
        kmeans = faiss.Kmeans(Z.shape[1], k, niter=20, seed=seed, min_points_per_centroid=1)
        kmeans.train(Z)
        codes.append(kmeans.index.assign(Z, 1).ravel().astype(np.int32))
    return np.column_stack(codes)


def standardised(X):
    Z = X - X.mean(axis=0, dtype=np.float64).astype(X.dtype)
    Z /= np.sqrt(np.einsum("ij,ij->j", Z, Z) / len(Z))
    return Z.astype(np.float32, copy=False)


def sparse_woodbury(codes, n_clusters, y, y_std, beta=1e-3):
    n, r = codes.shape
    m = sum(n_clusters)
    gamma = min(1e-3, 1e3 / n)
    labelled = ~np.isnan(y)
    columns = (codes + np.cumsum([0, *n_clusters[:-1]], dtype=np.int32)).ravel()
    starts = np.arange(0, n * r + 1, r, dtype=np.int32)
    A = sparse.csr_array((np.full(n * r, np.sqrt(2 * gamma / r)), columns, starts), (n, m))
    inverse = 1 / (beta + labelled + A @ (A.T @ np.ones(n)))
    scaled = sparse.csr_array((A.data * inverse.repeat(r), columns, starts), (n, m))
    sides = np.column_stack([y, y_std])
    centre = sides[labelled].mean(axis=0)
    sides = np.where(labelled[:, None], sides - centre, 0)
    core = np.eye(m) - (A.T @ scaled).toarray()
    solved = linalg.solve(core, scaled.T @ sides, assume_a="pos")
    return centre + inverse[:, None] * sides + scaled @ solved


def pipeline(find_codes, X, y, y_std, n_clusters):
    codes = find_codes(standardised(X), n_clusters)
    return codes, sparse_woodbury(codes, n_clusters, y, y_std)


def inertia(Z, codes):
    """The sum of squares within clusters, over all partitions."""
    total = 0.0
    for ids in codes.T:
        members = sparse.csr_array((np.ones(len(ids), np.float32), (ids, np.arange(len(ids)))))
        sums = (members @ Z).astype(float)
        total -= (np.square(sums).sum(axis=1) / np.maximum(np.bincount(ids), 1)).sum()
    return total + codes.shape[1] * Z.size
