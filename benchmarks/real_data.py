"""Public tables, from the folder that a benchmark is given."""

import numpy as np
import pandas as pd

REGRESSION_TEN = (
    "gas_co", "gas_nox", "power_plant", "california_housing", "protein_casp",
    "diamonds", "bike_sharing", "elevators", "pol", "kepler_rotation",
)  # fmt: skip
# Tables with discrete and text columns. From the last three, one feature is made the target.
REGRESSION_OTHERS = (
    "nycflights13", "aqsoldb", "acs_county_income", "kepler_planet_radius",
    "abalone:0", "cardiotocography:0", "segment:0",
)  # fmt: skip
WITH_ERRORS = ("kepler_rotation", "kepler_planet_radius", "acs_county_income", "aqsoldb")


def class_table_names(folder):
    return sorted(path.stem for path in (folder / "openml").glob("*.parquet"))


def class_table(folder, name):
    """Standardised one-hot features, and classes numbered from 0."""
    frame = pd.read_parquet(folder / "openml" / f"{name}.parquet")
    y = pd.factorize(frame.pop("class"), sort=True)[0]
    X = pd.get_dummies(frame).to_numpy(float)
    return (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1), y


def regression_table(folder, name):
    """Features as a DataFrame, the target, and its own standard error if it has one."""
    if name.startswith("gas_"):
        frame = pd.read_csv(folder / "gas_turbine" / "gt_2015.csv")
        return frame.iloc[:, :9], frame[name[4:].upper()].to_numpy(), None
    if ":" in name:
        stem, place = name.split(":")
        frame = pd.read_parquet(folder / "openml" / f"{stem}.parquet")
        return (
            frame,
            frame.pop(frame.select_dtypes("number").columns[int(place)]).to_numpy(float),
            None,
        )
    frame = pd.read_parquet(folder / "regression" / f"{name}.parquet")
    features = [
        column for column in frame if column not in ("y", "y_err") and column[:5] != "meta_"
    ]
    return (
        frame[features],
        frame["y"].to_numpy(float),
        frame["y_err"].to_numpy() if "y_err" in frame else None,
    )


def split(n, seed, most=20_000):
    """Shuffled training and test rows, two thirds and one third."""
    rows = np.random.default_rng(seed).permutation(n)[:most]
    return np.split(rows, [len(rows) * 2 // 3])
