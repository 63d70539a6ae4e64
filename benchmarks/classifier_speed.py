"""The linear classifier and the network in memory, beside scikit-learn."""

import dask
import numpy as np
from scipy import sparse, special
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from benchmarks.common import Table, timed
from dwsl import WeakClassifier, datasets, mixing

GAP = 1e-4
TOLERANCES = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6)


def clean_data(n, d, c):
    """Standardised, so that both libraries minimise the very same function."""
    data = datasets.make_classification(n, n_features=d, n_classes=c)
    X, y = dask.compute(data.X, data.y_true)
    X -= X.mean(axis=0, dtype=float).astype(np.float32)
    X /= np.sqrt([np.square(column, dtype=float).mean() for column in X.T]).astype(np.float32)
    return X, y


def training_loss(X, y, weights, biases):
    if len(weights) == 1:
        weights = np.vstack([-weights, weights]) / 2
        biases = np.append(-biases, biases) / 2
    total = (weights**2).sum() / (1 if len(weights) == 2 else 2)
    for first in range(0, len(y), 50_000):
        logs = special.log_softmax(
            X[first : first + 50_000] @ weights.T.astype(float) + biases, axis=1
        )
        total -= np.take_along_axis(logs, y[first : first + 50_000, None], axis=1).sum()
    return total / len(y)


def fit_ours(X, y):
    seconds, model = timed(lambda: WeakClassifier(method="weak", model="linear", l2=1).fit(X, y), 2)
    ((weights, biases),) = model.model_.predictor.layers
    signs = np.sign(scaler.inverse_scale) if (scaler := model.model_.scaler) else 1
    return seconds, training_loss(X, y, weights * signs, biases), model.n_iter_


def fastest_peer(X, y, target):
    """Each solver at the loosest tolerance that comes within GAP of ``target``.

    Solvers are raced on a part of the rows, and the winner is then timed on all of them.
    """
    part = slice(max(len(y) // 20, 10_000))
    part_target = fit_ours(X[part], y[part])[1]
    solvers = ["newton-cg", "lbfgs"]
    if X.shape[1] * (y.max() + 1) < 3000:  # It holds the whole Hessian.
        solvers.append("newton-cholesky")
    raced = {}
    for solver in solvers:
        best = min((seconds for seconds, *_ in raced.values()), default=np.inf)
        raced[solver] = time_to_reach(X[part], y[part], solver, part_target, TOLERANCES, best)
    solver = min(raced, key=lambda name: raced[name][0])
    start = max(TOLERANCES.index(raced[solver][1]) - 1, 0)
    seconds, _, loss = time_to_reach(X, y, solver, target, TOLERANCES[start:])
    return seconds, solver, loss


def time_to_reach(X, y, solver, target, tolerances, to_beat=np.inf):
    for tolerance in tolerances:
        peer = LogisticRegression(solver=solver, tol=tolerance, max_iter=2000)
        seconds, _ = timed(lambda peer=peer: peer.fit(X, y))
        loss = training_loss(X, y, peer.coef_, peer.intercept_)
        if loss < target + GAP or seconds > to_beat:
            break
    return seconds, tolerance, loss


def linear_header():
    header = "dwsl, s", "Passes", "scikit-learn, s", "Solver", "Speed-up", "Loss above the peer's"
    return Table("The linear classifier", "Rows", "Features", "Classes", *header)


def linear_row(table, X, y):
    seconds, loss, passes = fit_ours(X, y)
    theirs, solver, their_loss = fastest_peer(X, y, loss)
    shape = *X.shape, int(y.max() + 1)
    table.row(*shape, seconds, passes, theirs, solver, theirs / seconds, loss - their_loss)


def linear_table(cases):
    table = linear_header()
    for shape in cases:
        linear_row(table, *clean_data(*shape))


def weak_label_table(n=2_000_000, d=64, c=10):
    X, y = clean_data(n, d, c)
    clean = fit_ours(X, y)[0]
    table = Table("Weak labels", "Labels", "Method", "Seconds", "Passes", "Times clean")
    noisy, ipl = mixing.noisy(c, 0.7), mixing.ipl(c, 0.7, 0.3)
    for name, mix, given, method in (
        ("noisy", noisy, noisy, "forward"),
        ("noisy, matrix unknown", noisy, None, "forward"),
        ("noisy", noisy, noisy, "proper"),
        ("ipl", ipl, ipl, "forward"),
        ("ipl", ipl, ipl, "proper"),
    ):
        z = mix.sample(y)
        model = WeakClassifier(given, method=method, model="linear", l2=1)
        seconds, _ = timed(lambda model=model, z=z: model.fit(X, z), 2)
        table.row(name, method, seconds, model.n_iter_, seconds / clean)


def sparse_table(n=200_000, d=100_000, c=5):
    """Rows like TF-IDF: 40 words each, of which common ones and the class's own are likelier."""
    rng = np.random.default_rng(0)
    y = rng.integers(c, size=n)
    words = (d * rng.random((n, 40)) ** 4).astype(np.int32)
    words = np.where(rng.random(words.shape) < 0.15, words // c * c + y[:, None], words)
    entries = np.full(words.size, 40**-0.5, np.float32), (np.arange(n).repeat(40), words.ravel())
    X = sparse.csr_array(sparse.coo_matrix(entries, (n, d)))
    linear_row(linear_header(), X, y)


def network_table():
    table = Table(
        "The network", "Rows", "dwsl, s", "Accuracy", "MLPClassifier, s", "Accuracy", "Speed-up"
    )
    for n in 10_000, 100_000:
        X, y = make_classification(
            n + 20_000, 32, n_informative=14, n_classes=10, n_clusters_per_class=3, random_state=0
        )
        X = ((X - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32)
        models = (
            WeakClassifier(method="weak", model="mlp"),
            MLPClassifier((200, 200), early_stopping=True, random_state=0),
        )
        runs = [
            (timed(lambda m=m, X=X, y=y, n=n: m.fit(X[:n], y[:n]))[0], m.score(X[n:], y[n:]))
            for m in models
        ]
        table.row(n, *runs[0], *runs[1], runs[1][0] / runs[0][0])


NARROW = ((2_000_000, 64, 10), (4_000_000, 10, 3), (1_500_000, 23, 7))
MANY_CLASSES = ((1_000_000, 10, 100), (1_000_000, 64, 100))
WIDE = ((1_000_000, 768, 3), (60_000, 512, 100))
