"""Time and peak memory of commands from Zarr to Zarr, as the rows grow."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.common import Table, measured, run_dwsl

JOBS = {  # How to generate the data, and the command.
    "lrcm": (
        ["--noise", "0.01"],
        [
            "regress",
            "--target",
            "y",
            "--target-std",
            "y_std",
            "--method",
            "lrcm",
            "--clusters",
            "2-11",
        ],
    ),
    "linear": (
        ["--classes", "10", "--features", "32"],
        ["classify", "--target", "y", "--model", "linear", "--mixing", "noisy:0.8"],
    ),
    "regress": ([], ["regress", "--target", "y", "--target-std", "y_std"]),
    "classify": (["--classes", "3"], ["classify", "--target", "y"]),
    "mlp": (["--classes", "3"], ["classify", "--target", "y", "--model", "mlp", "--max-iter", "1"]),
}


def score(output, data):
    command = [Path(sys.executable).with_name("dwsl"), "evaluate", output, data]
    scores = json.loads(subprocess.check_output([*command, "--target", "y_true", "--json", "-q"]))
    name = next(name for name in ("mwd", "rmse", "error") if name in scores)
    return f"{name} {scores[name]:.3g}"


@click.command(help=__doc__)
@click.option("--job", "jobs", type=click.Choice(list(JOBS)), multiple=True, default=["lrcm"])
@click.option("--rows", "sizes", type=float, multiple=True, default=[1e7, 1e8], show_default=True)
@click.option("--work-dir", help="Needs 75 bytes a row for lrcm, and 260 for linear.")
def main(jobs, sizes, work_dir):
    header = "Job", "Rows", "Seconds", "Peak MB", "Floor, s", "Times the floor", "Score"
    table = Table("Out of core", *header)
    for job in jobs:
        generator, (command, *options) = JOBS[job]
        for rows in map(int, sizes):
            with tempfile.TemporaryDirectory(dir=work_dir) as folder:
                data, output = f"{folder}/data.zarr", f"{folder}/out.zarr"
                run_dwsl("synth", "--rows", rows, *generator, "-o", data)
                seconds, peak = run_dwsl(
                    command, data, *options, "-o", output, "--work-dir", folder
                )
                scored = score(output, data)
                floor, _ = measured(sys.executable, "-m", "benchmarks.floor", data, output)
                table.row(job, rows, seconds, peak, floor, seconds / floor, scored)


if __name__ == "__main__":
    main()
