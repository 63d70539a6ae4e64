"""A leading apostrophe keeps a spreadsheet from running users' text as a formula."""

from typing import Any

import pyarrow.compute as pc

from dwsl.features.text import NUMBER

# Apostrophes that were there already get one more, so that escaping can be undone exactly.
_START = r"'*(?:[\t\r]| *[=+\-@])"


def escape_formulas(cells: Any) -> Any:
    escaped = pc.replace_substring_regex(cells, f"^({_START})", r"'\1")
    return pc.if_else(pc.match_substring_regex(cells, f"^{NUMBER}$"), cells, escaped)


def unescape_formulas(cells: Any) -> Any:
    return pc.replace_substring_regex(cells, f"^'({_START})", r"\1")
