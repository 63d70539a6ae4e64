"""Get local files onto the disk. A rename could otherwise get there before their data does."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from dwsl.engine.location import Location, for_each

_PAUSE_SECONDS = 0.5
_PAUSE_PER_FILE = 1e-3  # Keeps listing the files a small share of the time.


def flush(files: Iterable[Location]) -> None:
    for_each(_flush_file, files)


def _flush_file(file: Location) -> None:
    with open(file.url, "rb") as opened:
        os.fsync(opened.fileno())


@contextmanager
def flushing_early(location: Location) -> Iterator[None]:
    """Flush new files while the body writes more, so that the last flush has little to wait for."""
    finished, failures = threading.Event(), list[OSError]()

    def keep_flushing() -> None:
        seen: set[Location] = set()
        try:
            while not finished.wait(_PAUSE_SECONDS + _PAUSE_PER_FILE * len(seen)):
                with suppress(FileNotFoundError):  # Zarr renames a chunk once it is written.
                    new = set(location.files()) - seen
                    seen |= new
                    flush(new)
        except OSError as error:  # The system reports a failed write only once.
            failures.append(error)

    flusher = threading.Thread(target=keep_flushing, daemon=True)
    flusher.start()
    try:
        yield
    finally:
        finished.set()
        flusher.join()
    if failures:
        raise failures[0]
