"""Timing, running commands and printing tables."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def timed(function, repeats=1):
    """The least time of several calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def measured(*command):
    """The seconds and the peak resident megabytes of a process."""
    started = time.perf_counter()
    # A child inherits its parent's peak, so it is started from a small process.
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = subprocess.check_output([sys.executable, "-S", "-c", launcher, *map(str, command)])
    return time.perf_counter() - started, int(peak) / (1e6 if sys.platform == "darwin" else 976.6)


def run_dwsl(*arguments):
    os.sync()  # Earlier writes should not be charged to this command.
    return measured(
        Path(sys.executable).with_name("dwsl"), *arguments, *["--quiet"] * (len(arguments) > 1)
    )


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


class Table:
    """Prints Markdown rows as they arrive."""

    def __init__(self, title, *header):
        print(f"\n### {title}\n")
        self.row(*header)
        self.row(*["---"] * len(header))

    def row(self, *cells):
        print("| " + " | ".join(map(_shown, cells)) + " |", flush=True)


def _shown(cell):
    if isinstance(cell, float | np.floating):
        return "" if np.isnan(cell) else f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.3g}"
    return f"{cell:,}" if isinstance(cell, int) else str(cell)
