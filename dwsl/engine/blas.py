"""Keep BLAS to one thread while tasks run side by side.

It is faster, and it makes a task's rounding the same on every worker.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


class _SharedLimit:
    """The limit is the process's, so the first thread in sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._limit: Any = None

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limit = _thread_pools().limit(limits=1, user_api="blas")
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.restore_original_limits()


one_blas_thread = _SharedLimit().held


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (It has a BLAS of its own, which must be loaded to be found.)

    return ThreadpoolController()
