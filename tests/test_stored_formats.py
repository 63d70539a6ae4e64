"""What earlier releases stored must open whole. Add an archive for each new format version."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dwsl

ARCHIVES = sorted((Path(__file__).parent / "stored").glob("*.zip"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_stored_models_data_and_results_open(run, archive):
    shutil.unpack_archive(archive)
    expected = pd.read_parquet("expected.parquet")
    for name in expected:
        run("predict", f"{name}.zarr", "data.zarr", "-o", f"{name}.parquet")
        found = pd.read_parquet(f"{name}.parquet")
        np.testing.assert_allclose(
            found.get("confidence", found["prediction"]), expected[name], atol=1e-4
        )
    assert dwsl.load("regressor.zarr").evaluation_["error"] > 0
    assert len(dwsl.load("votes.zarr").annotators_) == 2
    run("report", "regressor.zarr", "results.zarr")


def test_a_format_that_is_too_new_is_refused(run):
    shutil.unpack_archive(ARCHIVES[-1])
    metadata = json.loads((path := Path("lrcm.zarr/zarr.json")).read_text())
    metadata["attributes"]["dwsl"]["format"] += 1
    path.write_text(json.dumps(metadata))
    with pytest.raises(dwsl.InputError, match="upgrade dwsl"):
        dwsl.load("lrcm.zarr")
