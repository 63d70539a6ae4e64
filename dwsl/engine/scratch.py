"""Scratch folders that the next job removes if their own job is killed.

A local folder is locked while its process lives, and the system lifts the lock however it dies.
"""

import os
import uuid
from contextlib import suppress
from pathlib import Path

import locket

from dwsl.engine.location import Location


class ScratchFolder:
    def __init__(self, parent: Location) -> None:
        remove_abandoned(parent)
        self.location = parent / f"dwsl-{uuid.uuid4().hex}"
        self.location.make_folder(private=True)  # It holds users' rows, often in a shared place.
        self._owner, self._lock = (
            os.getpid(),
            locket.lock_file((self.location / "lock").url, timeout=0),
        )
        if parent.is_local:
            with suppress(OSError, locket.LockError):  # Some network file systems have no locks.
                self._lock.acquire()
                (self.location / "locked").write(b"")

    def remove(self) -> None:
        if os.getpid() == self._owner:  # Not when a forked child exits.
            with suppress(locket.LockError):
                self._lock.release()
            self.location.remove()


def remove_abandoned(parent: Location) -> None:
    if not parent.is_local:
        return
    for marker in Path(parent.url).glob(f"dwsl-{'[0-9a-f]' * 32}/locked"):
        folder = marker.parent
        if folder.is_symlink() or (folder / "lock").is_symlink():
            continue
        with suppress(OSError, locket.LockError):
            with locket.lock_file(str(folder / "lock"), timeout=0):
                marker.unlink()
            Location(str(folder)).remove()
