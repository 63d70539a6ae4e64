import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, get_task_stream

from dwsl import LRCMRegressor, datasets


@pytest.mark.parametrize("source", ["data.csv", "data.zarr"])
def test_a_cluster_gives_the_local_result(run, scheduler, small_blocks, source):
    run("synth", "--rows", 8000, "-o", source)
    fit = "regress", source, "--target", "y", "--method", "lrcm", "--clusters", "100-109"
    run(*fit, "-o", "local.parquet")
    run(*fit, "-o", "fit.zarr", "--save", "model.zarr", "--scheduler", scheduler)
    run("predict", "model.zarr", source, "-o", "new.parquet", "--scheduler", scheduler)
    local = pd.read_parquet("local.parquet")["prediction"]
    np.testing.assert_allclose(da.from_zarr("fit.zarr", "prediction"), local, atol=1e-9)
    assert np.mean(np.isclose(pd.read_parquet("new.parquet")["prediction"], local)) > 0.75


@pytest.mark.parametrize("lazy", [True, False])
def test_an_active_client_does_the_work(scheduler, small_blocks, lazy):
    data = datasets.make_regression(3000)
    expected = LRCMRegressor().fit(*data.compute()[:2]).transduction_
    X, y = (data if lazy else data.compute())[:2]
    with Client(scheduler), get_task_stream() as tasks:
        np.testing.assert_allclose(LRCMRegressor().fit(X, y).transduction_, expected, atol=1e-9)
    assert len(tasks.data) > 20
