"""Progress on stderr, and summaries on stdout."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from dwsl.engine.progress import Monitor
from dwsl.errors import listing


class _Bars(Monitor):
    def __init__(self, bars: Any) -> None:
        super().__init__()
        self._bars, self._tasks, self._open = bars, {}, []  # type: ignore[var-annotated]

    def begin(self, name: str) -> None:
        if name not in self._tasks:
            self._tasks[name] = self._bars.add_task(name, total=None)
        self._open.append(self._tasks[name])

    def advance(self, done: int, total: int) -> None:
        if self._open:
            self._bars.update(self._open[-1], completed=done, total=total)

    def end(self, name: str, seconds: float) -> None:
        super().end(name, seconds)
        self._bars.update(self._open.pop(), completed=1, total=1)


class _Lines(Monitor):
    """For logs, where a bar cannot be redrawn."""

    def end(self, name: str, seconds: float) -> None:
        super().end(name, seconds)
        click.echo(f"{name}: {seconds:.1f} s", err=True)


@contextmanager
def showing_progress(quiet: bool) -> Iterator[None]:
    if quiet or not sys.stderr.isatty():
        with (Monitor() if quiet else _Lines()).watching():
            yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True)) as bars, _Bars(bars).watching():
        yield


def summary_lines(summary: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    width = max((len(key) for key in summary), default=0)
    for key, value in summary.items():
        label = f"{indent}{key.replace('_', ' '):<{width}}"
        if isinstance(value, Mapping) and value:
            yield label.rstrip()
            yield from summary_lines(value, indent + "  ")
        elif value not in (None, [], (), {}):
            yield f"{label}  {_shown(value)}"


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return listing(map(_shown, value), 60)
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)
