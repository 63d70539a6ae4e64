"""Find a quote that was left open. Arrow would read the lines after it as one cell."""

import csv
import io
from typing import Any

import numpy as np

from dwsl.engine.location import Location
from dwsl.errors import InputError
from dwsl.io.dialect import Dialect

_LONGEST_CELL = 2**24


def may_span_lines(batch: Any) -> bool:
    """Whether a cell of these text columns has a line break, or another control character."""
    buffers = (cells.buffers()[2] for cells in batch.columns)
    return any(
        np.frombuffer(each, np.uint8).min(initial=255) <= ord("\r") for each in buffers if each
    )


def require_closed_quotes(file: Location, dialect: Dialect, encoding: str) -> None:
    """A second, strict reading. It is slow, so it is only for files that give cause."""
    limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        with (
            file.open(compression="infer") as raw,
            io.TextIOWrapper(raw, encoding, newline="") as text,
        ):
            reader = csv.reader(
                text, delimiter=dialect.delimiter, escapechar=dialect.escape, strict=True
            )
            while _has_row(reader, file):
                pass
    finally:
        csv.field_size_limit(limit)


def _has_row(reader: Any, file: Location) -> bool:
    line = reader.line_num + 1
    try:
        return next(reader, None) is not None
    except csv.Error as error:
        if reader.line_num == line and "end of data" not in str(error):
            return True  # Text after a closing quote, which swallows no line.
        raise InputError(
            f"{file} has a quote that opens on line {line} and is never closed; "
            'write a quote inside a cell as ""'
        ) from error
