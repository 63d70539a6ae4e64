"""One job through every container, file format and scheduler, beside its input and output alone."""

import os
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from pyarrow import csv

from benchmarks.classifier_speed import GAP, training_loss
from benchmarks.common import Table, measured, run_dwsl, timed
from benchmarks.lrcm_peers import sparse_woodbury
from dwsl import LRCMRegressor, WeakClassifier, datasets
from dwsl.engine import cluster
from dwsl.jobs.fit import regress
from dwsl.jobs.options import Data, Labels, Outputs
from dwsl.jobs.predict import predict
from dwsl.jobs.synth import synth
from tests.servers import CREDENTIALS, s3_process

ROWS = 10_000_000


def floor(data, output, n):
    """Read the input and write two columns, with the format's own library."""
    values = {name: np.random.default_rng(0).random(n) for name in ("a", "b")}

    def run():
        if data.endswith(".zarr"):
            for _, array in zarr.open_group(data, mode="r").arrays():
                da.from_zarr(array).sum().compute()
            for name, column in values.items():
                zarr.create_array(
                    f"{output}/{name}", data=column, chunks=(2**19,), compressors=None
                )
        elif data.endswith(".csv"):
            csv.read_csv(data)
            csv.write_csv(pa.table(values), output)
        else:
            pq.read_table(data)
            pq.write_table(pa.table(values), output, use_dictionary=False, compression=None)

    return timed(run)[0]


def file_row(table, name, folder, suffix, n=ROWS):
    data, output, model = (
        f"{folder}/{part}" for part in (f"data.{suffix}", f"out.{suffix}", "model.zarr")
    )
    synth("regression", n, {}, Outputs(data, overwrite=True), truth=False)
    outputs = Outputs(output, model, overwrite=True)
    labels = Labels(["y"], ["y_std"])
    fit_seconds, _ = timed(lambda: regress(Data([data]), labels, {"method": "lrcm"}, outputs))
    predict_seconds, _ = timed(
        lambda: predict(model, Data([data]), Outputs(output, overwrite=True))
    )
    least = floor(data, f"{folder}/floor-{name[-1]}.{suffix}", n)
    table.row(name, n, fit_seconds, predict_seconds, least, fit_seconds / least)


def interfaces_table(folder):
    header = "Rows", "Fit and label, s", "Predict, s", "Floor, s", "Times the floor"
    table = Table("LRCMRegressor through each interface, in a warm process", "Interface", *header)
    for n in 100_000, ROWS:
        X, y, y_std, _ = datasets.make_regression(n).compute()
        least, _ = timed(
            lambda X=X, y=y, y_std=y_std: (X.sum(), y.astype(float), y_std.astype(float)), 2
        )
        for name, rows in {
            "NumPy": X,
            "DataFrame": pd.DataFrame(X),
            "Dask array": da.from_array(X, chunks=300_000, name=False),
        }.items():
            model = LRCMRegressor()
            seconds, _ = timed(
                lambda m=model, X=rows, y=y, s=y_std: np.asarray(
                    m.fit(X, y, y_std=s).transduction_
                ),
                2,
            )
            table.row(
                name,
                n,
                seconds,
                timed(lambda m=model, X=rows: np.asarray(m.predict(X)))[0],
                least,
                seconds / least,
            )
    for name, suffix in ("Zarr", "zarr"), ("Parquet", "parquet"), ("CSV", "csv"):
        file_row(table, name, folder, suffix)
    with cluster.connect(workers=2):
        regress(
            Data([f"{folder}/data.zarr"]),
            Labels(["y"]),
            {"method": "lrcm"},
            Outputs(f"{folder}/warm.zarr"),
        )
        file_row(table, "Zarr, two worker processes", folder, "zarr")
    with s3_process(folder) as port:
        import s3fs

        os.environ.update(CREDENTIALS, AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}")
        s3fs.S3FileSystem().mkdir("bucket")
        file_row(table, "Zarr on moto's S3", "s3://bucket", "zarr", ROWS // 5)


def convert_table(folder):
    data = f"{folder}/data.csv"
    run_dwsl("synth", "--rows", 9.2e6, "--no-truth", "-o", data)
    table = Table(
        f"Converting {os.path.getsize(data) / 1e9:.2f} GB of CSV, as whole processes",
        "Program",
        "Seconds",
        "Peak MB",
    )
    table.row(
        "pyarrow.csv.read_csv",
        *measured(sys.executable, "-c", f"import pyarrow.csv as c; c.read_csv({data!r})"),
    )
    table.row(
        "dwsl convert",
        *run_dwsl("convert", data, "--target", "y,y_std", "-o", f"{folder}/data.zarr"),
    )


def dask_ml_table(folder, n=1_000_000):
    from dask_ml.cluster import KMeans
    from dask_ml.linear_model import LogisticRegression

    table = Table(
        f"Beside dask-ml, on a Zarr store of {n:,} x 10", "Job", "dwsl, s", "dask-ml, s", "Speed-up"
    )
    synth("regression", n, {}, Outputs(f"{folder}/values.zarr"))
    X, y, y_std = (da.from_zarr(f"{folder}/values.zarr", name) for name in ("X", "y", "y_std"))
    n_clusters = tuple(range(2, 12))

    def peer():
        Z = ((X - X.mean(axis=0)) / X.std(axis=0)).persist()
        fits = (KMeans(k, init="random", max_iter=12, random_state=k).fit(Z) for k in n_clusters)
        return sparse_woodbury(
            np.column_stack([fit.labels_.compute() for fit in fits]),
            n_clusters,
            y.compute(),
            y_std.compute(),
        )

    ours = timed(lambda: LRCMRegressor().fit(X, y, y_std=y_std).transduction_.compute(), 2)[0]
    theirs = timed(peer)[0]
    table.row("WSR-LRCM, K = 2..11", ours, theirs, theirs / ours)

    synth(
        "classification", n, {"n_classes": 2}, Outputs(f"{folder}/classes.zarr")
    )  # It fits only two.
    X, y = (da.from_zarr(f"{folder}/classes.zarr", name) for name in ("X", "y"))
    ours, model = timed(lambda: WeakClassifier(method="weak", model="linear", l2=1).fit(X, y), 2)
    target = -np.mean(np.log(model.predict_proba(X).compute()[np.arange(n), y.compute()]))
    reached = []
    for solver, steps in ("newton", 3), ("newton", 5), ("newton", 10), ("lbfgs", 100):
        seconds, fit = timed(
            lambda s=solver, k=steps: LogisticRegression(solver=s, max_iter=k).fit(X, y)
        )
        if (
            training_loss(
                X.compute(), y.compute(), np.asarray(fit.coef_)[None], np.array([fit.intercept_])
            )
            < target + GAP
        ):
            reached.append(seconds)
    table.row(
        "Logistic regression, its fastest setting to the same loss",
        ours,
        min(reached),
        min(reached) / ours,
    )
