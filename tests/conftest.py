import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from dwsl_cli.main import cli
from hypothesis import HealthCheck, settings

from dwsl.engine import rows

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

BIN = Path(sys.executable).parent


@pytest.fixture
def small_blocks(monkeypatch):
    """Small inputs take the same many-block path as large ones."""
    monkeypatch.setattr(rows, "_FEWEST_ROWS_TO_SHARE", 32)


class Commands:
    def __call__(self, *arguments):
        """The summary of a command that must succeed."""
        result = self._invoke(*arguments, "--json", "-v")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def error(self, *arguments, status=2):
        """The message of a command that must fail."""
        result = self._invoke(*arguments, "--quiet")
        assert result.exit_code == status, result.output
        assert "Traceback" not in result.stderr
        return result.stderr

    def _invoke(self, *arguments):
        return CliRunner().invoke(cli, list(map(str, arguments)))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Commands()


@pytest.fixture
def plant():
    """A small table with a smooth target that is mostly unlabelled."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 3)).round(4), columns=["heat", "flow", "load"])
    frame["load"] = (frame["load"] * 300 + 2000).round(2)
    frame["co"] = (2 * frame["heat"] + frame["flow"]).round(4).where(rng.random(400) < 0.4)
    return frame


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def process(*command, env=None, cwd="/"):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = os.environ | (env or {})
    child = subprocess.Popen(list(map(str, command)), env=environment, cwd=cwd, **quiet)
    try:
        yield child
    finally:
        child.kill()
        child.wait()


def wait_for_port(port):
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")


LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@contextmanager
def scheduler_process(*options, env=None):
    port = free_port()
    with process(BIN / "dask", "scheduler", "--port", port, *LOOPBACK, *options, env=env):
        wait_for_port(port)
        yield f"tcp://127.0.0.1:{port}"


def worker_process(address, *options, env=None):
    single = "--nthreads", 1, "--no-nanny"
    return process(BIN / "dask", "worker", address, *LOOPBACK, *single, *options, env=env)


@pytest.fixture(scope="module")
def scheduler():
    with scheduler_process() as address, worker_process(address), worker_process(address):
        yield address
