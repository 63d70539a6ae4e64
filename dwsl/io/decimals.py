"""Numbers with decimal commas or thousands separators, rewritten in the plain form."""

import re
from collections.abc import Iterable
from typing import Any

import pyarrow.compute as pc

from dwsl.errors import InputError

_SPACES = " '\u00a0\u202f\u2019"
# What may stand around the numbers of a label, as in "12,3 +/- 0,4", "<1,5" or "1,5..2,5".
_AROUND = "\\s*[<>\u2264\u2265=+\u2212-]*\\s*"
_BETWEEN = "\\s*(?:\u00b1|\\+/?-|\\.\\.)\\s*[+-]?"


def _cell_pattern(decimal: str) -> str:
    mark = re.escape(decimal)
    thousands = f"[{',' if decimal == '.' else '.'}{_SPACES}]"
    whole = f"(?:[1-9]\\d{{0,2}}(?:{thousands}\\d{{3}})+|\\d+)"
    number = f"(?:{whole}(?:{mark}\\d+)?|{mark}\\d+)(?:[eE][+-]?\\d+)?"
    return f"^{_AROUND}{number}(?:{_BETWEEN}{number})?\\s*$"


def find_decimal(cells: Iterable[str], delimiter: str, title: str) -> str | None:
    """The decimal mark that more of the cells need, or None if none of them shows it."""
    as_point, as_comma = (re.compile(_cell_pattern(mark)).match for mark in ".,")
    points = commas = 0
    doubtful = None
    for cell in cells:
        fits_point = bool(as_point(cell))
        fits_comma = bool(as_comma(cell))
        points += fits_point and not fits_comma
        commas += fits_comma and not fits_point
        if fits_point and fits_comma and ("," in cell or (delimiter == ";" and "." in cell)):
            doubtful = doubtful or cell
    if doubtful and not points and not commas:
        raise InputError(
            f"{title} has numbers such as {doubtful!r}, which could have decimals or thousands; "
            "say which with --decimal , or --decimal ."
        )
    return "," if commas > points else "." if points else None


def plain_numbers(cells: Any, decimal: str) -> Any:
    """Cells that hold numbers, with a decimal point and no thousands separators."""
    thousands = f"[{',' if decimal == '.' else '.'}{_SPACES}]"
    plain = pc.replace_substring_regex(cells, f"(\\d){thousands}(\\d\\d\\d)\\b", r"\1\2")
    # Matches cannot overlap, so every second separator of a long number is left.
    plain = pc.replace_substring_regex(plain, f"(\\d){thousands}(\\d)", r"\1\2")
    plain = pc.replace_substring(plain, decimal, ".")
    unbracketed = pc.utf8_trim(cells, "() ")
    return pc.if_else(pc.match_substring_regex(unbracketed, _cell_pattern(decimal)), plain, cells)


def quick_numbers(cells: Any, decimal: str) -> Any:
    """A cheap rewrite that casts to float only if it is right."""
    if decimal == ".":
        return cells
    return pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
