"""Keep each finished stage's result, so that a killed job can go on from there.

A job is deterministic, so the n-th call of a stage in a rerun is the n-th call of the first run.
"""

import dataclasses
import functools
import io
import pickle
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from dwsl.engine.location import Location

Function = TypeVar("Function", bound=Callable[..., Any])

_PLAIN_DATA = {
    "builtins.range",
    "collections.Counter",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.numeric._frombuffer",
    "scipy.sparse._csr.csr_array",
}


class Checkpoints:
    """``folder`` must be named after everything that decides the job's result."""

    def __init__(self, folder: Location) -> None:
        self.folder, self.resumed = folder, list[str]()
        self._calls: Counter[str] = Counter()

    @contextmanager
    def keeping(self) -> Iterator[None]:
        token = _checkpoints.set(self)
        try:
            yield
        finally:
            _checkpoints.reset(token)

    def recall_or_run(self, name: str, run: Callable[[], Any]) -> Any:
        self._calls[name] += 1
        file = self.folder / f"{name.replace(' ', '-')}-{self._calls[name]}"
        with suppress(FileNotFoundError):
            stored = file.read()
            if stored[:4] == _checksum(stored[4:]):  # Otherwise the job died while writing it.
                self.resumed.append(name)
                return _DataUnpickler(io.BytesIO(stored[4:])).load()
        content = pickle.dumps(result := run())
        self.folder.make_folder(private=True)
        file.write(_checksum(content) + content)
        return result


_checkpoints: ContextVar[Checkpoints | None] = ContextVar("checkpoints", default=None)


def current_checkpoints() -> Checkpoints | None:
    return _checkpoints.get()


def resumable(name: str) -> Callable[[Function], Function]:
    """For a stage that returns plain data, and calls no other resumable stage."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            call = functools.partial(function, *args, **kwargs)
            checkpoints = _checkpoints.get()
            return checkpoints.recall_or_run(name, call) if checkpoints else call()

        return cast(Function, run)

    return decorate


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(4)


class _DataUnpickler(pickle.Unpickler):
    """Checkpoints may lie in a shared bucket, so they may name only arrays and dataclasses."""

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" in _PLAIN_DATA:
            return super().find_class(module, name)
        if module.startswith("dwsl.") and "." not in name:
            found = super().find_class(module, name)
            if dataclasses.is_dataclass(found) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"a checkpoint names {module}.{name}, which is not data")
