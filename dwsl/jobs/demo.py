"""The main job from end to end, on generated data in a temporary folder."""

import tempfile
from typing import Any

from dwsl.jobs.evaluate import evaluate
from dwsl.jobs.job import Summary
from dwsl.jobs.options import Data, Outputs, Runtime
from dwsl.jobs.predict import predict
from dwsl.jobs.regress import RegressionLabels, regress
from dwsl.jobs.synth import synth


def demo(rows: int, seed: int = 0, runtime: Runtime = Runtime()) -> Summary:
    with tempfile.TemporaryDirectory(dir=runtime.work_dir) as folder:
        return {"regression": _regression(folder, rows, seed, runtime)}


def _regression(folder: str, rows: int, seed: int, runtime: Runtime) -> dict[str, Any]:
    train, new, fitted, predicted, model = (
        f"{folder}/{name}.zarr" for name in ("train", "new", "fitted", "predicted", "model")
    )
    synth(rows, {"random_state": seed}, Outputs(train), runtime=runtime)
    synth(rows // 10, {"random_state": seed + 1}, Outputs(new), runtime=runtime)
    labels = RegressionLabels(["y"], ["y_std"])
    fit = regress(Data([train]), labels, {"random_state": seed}, Outputs(fitted, model), runtime)
    predict(model, Data([new]), Outputs(predicted), runtime)
    scores = {
        "unlabelled_rows": evaluate(fitted, Data([train]), ["y_true"], runtime),
        "new_rows": evaluate(predicted, Data([new]), ["y_true"], runtime),
    }
    shown = {rows: {name: each[name] for name in ("mae", "mwd")} for rows, each in scores.items()}
    return {name: fit[name] for name in ("rows", "labelled", "uncertain")} | shown
