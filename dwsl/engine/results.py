"""Named results with one entry for each input row."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

from dwsl.engine.blocks import Blocks
from dwsl.engine.inputs import Rows
from dwsl.engine.rows import join_rows, slice_rows
from dwsl.errors import InputError


@dataclass(frozen=True)
class Results:
    """Blocks that are dicts of arrays, computed together. ``like`` is an empty such block."""

    blocks: Blocks
    like: dict[str, Any]
    labels: dict[str, list[str]] = field(default_factory=dict)  # For the columns of 2-D arrays.

    def array(self, name: str) -> Any:
        return self.blocks.map(itemgetter(name)).to_array(self.like[name])

    def map(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> "Results":
        return replace(self, blocks=self.blocks.map(change), like=change(self.like))

    def after(self, name: str, column: Rows) -> "Results":
        """With one more column in front."""
        if name in self.like:
            raise InputError(f"column {name!r} has the name of an output column; rename it")
        blocks = self.blocks.map(_prepend, column.aligned(self.blocks, name), name=name)
        return replace(self, blocks=blocks, like=_prepend(self.like, column.like, name))

    def settled(self) -> "Results":
        """Compute in-memory results now, before the caller can change what they were made from."""
        if self.blocks.lazy:
            return self
        whole = join_rows(self.blocks.collect())
        blocks = Blocks.of_values([whole], [self.blocks.n_rows])
        return replace(self, blocks=blocks, like=slice_rows(whole, slice(0)))


def _prepend(block: dict[str, Any], values: Any, name: str) -> dict[str, Any]:
    return {name: values} | block
