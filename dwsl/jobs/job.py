"""What every job does around its own work: check the paths, connect, and record what was done."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, is_dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from dwsl.engine import cluster, progress
from dwsl.engine.location import Location
from dwsl.engine.results import Results
from dwsl.engine.workspace import Workspace
from dwsl.errors import InputError
from dwsl.io import records
from dwsl.io.outputs import output_format, write_results
from dwsl.io.publish import Destination
from dwsl.io.sources import Source
from dwsl.jobs.options import Outputs, Runtime

Summary = dict[str, Any]

_RECORDED_VERSIONS = ("dask", "numba", "numpy", "pyarrow", "scikit-learn", "zarr")


class Job:
    """Every path is checked when the job is created, before any work."""

    def __init__(
        self,
        command: str,
        inputs: dict[str, Sequence[Any]],
        outputs: Outputs,
        runtime: Runtime,
        options: Sequence[Any] = (),
    ) -> None:
        self.command, self.runtime, self.summary = command, runtime, Summary()
        self.sources = {role: Source.find(paths) for role, paths in inputs.items() if paths}
        self.workspace = Workspace(runtime.work_dir, runtime.memory_limit)
        self._options = _merged(options)
        self._inputs = {role: source.describe() for role, source in self.sources.items()}
        self._monitor = progress.current_monitor() or progress.Monitor()
        self._output, self._save = self._destinations(outputs)

    @contextmanager
    def running(self) -> Iterator[ExitStack]:
        """Yields a stack for whatever must be closed before the cluster is."""
        runtime = self.runtime
        with (
            self._monitor.watching(),
            self.workspace,
            cluster.connect(runtime.scheduler, runtime.workers, runtime.memory_limit, runtime.wait),
            ExitStack() as stack,
        ):
            yield stack

    def write(self, results: Results, kind: str = "results", **fields: Any) -> None:
        if self._output:
            fields |= {"arrays": list(results.like)}
            write_results(
                results,
                self._output,
                lambda: records.new_record(kind, **self._provenance(), **fields),
            )

    def save(self, estimator: Any) -> None:
        from dwsl.io.models import save_model

        if self._save:
            save_model(estimator, self._save, **self._provenance())

    def finished(self) -> Summary:
        written = {"output": self._output, "model": self._save}
        paths = {role: each.location.url for role, each in written.items() if each}
        return self.summary | paths | {"seconds": self._seconds()}

    def _destinations(self, outputs: Outputs) -> tuple[Destination | None, Destination | None]:
        read = [root for source in self.sources.values() for root in source.roots]
        output, save = (
            Location.of(path) if path else None for path in (outputs.output, outputs.save)
        )
        if output:
            output_format(output)
        if output and save and (output.contains(save) or save.contains(output)):
            raise InputError("--output and --save need paths of their own")
        return (
            Destination(output, outputs.overwrite, read) if output else None,
            Destination(save, outputs.overwrite, read) if save else None,
        )

    def _provenance(self) -> dict[str, Any]:
        return {
            "command": self.command,
            "written": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": {name: version(name) for name in _RECORDED_VERSIONS},
            "options": self._options,
            "inputs": self._inputs,
            "summary": self.summary,
            "seconds": self._seconds(),
        }

    def _seconds(self) -> dict[str, float]:
        return {name: round(seconds, 3) for name, seconds in self._monitor.seconds.items()}


def _merged(groups: Sequence[Any]) -> dict[str, Any]:
    """The options that decide the result, as JSON values."""
    merged: dict[str, Any] = {}
    for group in groups:
        merged |= asdict(group) if is_dataclass(group) and not isinstance(group, type) else group
    merged.pop("data", None)
    return json.loads(json.dumps(merged, default=str))
