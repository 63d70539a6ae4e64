"""Named stages of a job, for whoever is watching."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Monitor:
    """Times the stages that run inside ``with monitor.watching()``. Subclasses also draw them."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def begin(self, name: str) -> None:
        """A stage has started."""

    def advance(self, done: int, total: int) -> None:
        """The current stage has finished ``done`` of its ``total`` steps."""

    def end(self, name: str, seconds: float) -> None:
        self.seconds[name] = self.seconds.get(name, 0.0) + seconds

    @contextmanager
    def watching(self) -> Iterator[None]:
        token = _monitor.set(self)
        try:
            yield
        finally:
            _monitor.reset(token)


_monitor: ContextVar[Monitor | None] = ContextVar("monitor", default=None)


def current_monitor() -> Monitor | None:
    return _monitor.get()


def advance(done: int, total: int) -> None:
    if monitor := current_monitor():
        monitor.advance(done, total)


@contextmanager
def stage(name: str) -> Iterator[None]:
    monitor = current_monitor() or Monitor()
    started = time.perf_counter()
    monitor.begin(name)
    yield
    monitor.end(name, time.perf_counter() - started)


@contextmanager
def unwatched() -> Iterator[None]:
    """Hide the passes inside from the monitor, when their caller reports progress itself."""
    with Monitor().watching():
        yield
