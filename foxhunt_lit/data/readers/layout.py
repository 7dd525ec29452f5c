"""Detects a text table's separator, header and footer from its first and last lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from foxhunt_lit.data.readers.dates import looks_like_a_time
from foxhunt_lit.data.readers.names import KNOWN, TIMES, plain, without_units
from foxhunt_lit.data.readers.numbers import marks_that_fit

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
# A run of spaces separates fields, except between a date and its time of day, or between a time and AM or PM.
SPACING = r"(?<=\S) +(?![ \r\n]|[AP]M\b|\d\d?:\d\d)"
SUMMING_UP = re.compile(r"\W*(grand )?(totals?|sum|summe|gesamt|average|mean|count|highest|lowest)\b", re.IGNORECASE)
Rows = Sequence[list[str]]


@dataclass(frozen=True)
class Layout:
    names: list[str]
    named: bool
    symbols: list[str] | None
    """Each column's symbol, where a second header row gives them."""
    header_line: int
    first_line: int
    """The line at which the data rows start. This and `header_line` count from 0."""


def split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line, separator = re.sub(SPACING, "\t", line), "\t"
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])]


@lru_cache(4096)
def is_value(cell: str) -> bool:
    return len(cell) < 64 and any(map(str.isdigit, cell)) and bool(marks_that_fit(cell) or looks_like_a_time(cell))


def _values(cells: list[str]) -> int:
    return sum(map(is_value, cells[:40]))


def find_separator(lines: Sequence[str]) -> str:
    """The separator that yields the most numbers, times and known column names. Spaces are the last resort."""

    def score(separator: str) -> int:
        rows = [cells for line in lines if len(cells := split(line, separator)) > 1]
        return sum(_values(cells) + _known(cells) for cells in rows)

    best = max(list(SEPARATORS)[:-1], key=score)
    return " " if score(" ") > 2 * score(best) else best


def _known(cells: list[str]) -> int:
    return len({without_units(cell) for cell in cells[:200]} & KNOWN)


def has_known_header(cells: list[str]) -> bool:
    return _known(cells) > max(_values(cells), 1)


def find_layout(rows: Rows) -> Layout | None:
    """Finds the header and the first data row. Returns None if no line looks like either."""
    widths = Counter(len(cells) for cells in rows if _values(cells) > 1)
    header = max(range(len(rows)), key=lambda line: _known(rows[line]) * (_values(rows[line]) < _known(rows[line])))
    first_dated = next((line for line, cells in enumerate(rows) if len(cells) > 1 and looks_like_a_time(cells[0])), 0)
    if _known(rows[header]) < 2 and first_dated and _heads_numeric_tickers(rows[first_dated - 1], rows[first_dated]):
        header = first_dated - 1
    elif not has_known_header(rows[header]):
        if not widths:
            return None
        width = widths.most_common(1)[0][0]
        # A line that starts with a time is a data row, however damaged, and must not be mistaken for a title.
        first = next(
            n
            for n, cells in enumerate(rows)
            if cells and (looks_like_a_time(cells[0]) or (len(cells) == width and _values(cells) > 1))
        )
        header = max((line for line in range(first) if any(rows[line])), default=0)
        if header == first or sum(map(bool, rows[header])) < width - 1:
            return Layout([str(number + 1) for number in range(width)], False, None, first, first)

    names, first = list(rows[header]), header + 1
    while first < len(rows) and not _is_row(rows[first]):
        first += 1
    others = [
        cells
        for line, cells in enumerate(rows[:first])
        if line >= header - 1 and line != header and len(cells) == len(names)
    ]
    # A column that the user added to a download has no ticker, so not every cell of the row need have one.
    symbols = next((["", *cells[1:]] for cells in others if _lists_tickers(cells) and any(cells[1:])), None)
    for cells in others:
        if plain(cells[0]) in map(plain, TIMES) and not any(cells[1:]):
            names[0] = cells[0]
    if symbols and plain(names[0]) not in map(plain, TIMES):
        names[0] = "timestamp"
    if names[:2] == ["", ""] and first < len(rows) and all(rows[first][:2]):
        # pandas leaves the levels of an unnamed index blank in a CSV. These are the names that it uses in Parquet.
        names[:2] = "__index_level_0__", "__index_level_1__"

    # A trailing separator on the rows, or on the header alone, adds an empty column, so the widths are matched.
    width = widths.most_common(1)[0][0] if widths else len(names)
    if not any(names[width:]) and not any(any(cells[len(names) :]) for cells in rows[first:] if len(cells) == width):
        names = (names + [""] * width)[:width]
    return Layout(names, True, symbols, header, first)


def _heads_numeric_tickers(header: list[str], row: list[str]) -> bool:
    """Whether `header` names the time column and then tickers such as 7203 or 000001, one for each cell of `row`."""
    if len(header) != len(row) or any(map(str.isdigit, header[0])):
        return False
    tickers = header[1:]
    return any(map(str.isdigit, tickers)) and all(cell.isdigit() or not is_value(cell) for cell in tickers)


def _is_row(cells: list[str]) -> bool:
    """Whether a line below the header is data: it has a number or a time, and is not a row of numeric tickers."""
    return bool(_values(cells)) and not _lists_tickers(cells)


def _lists_tickers(cells: list[str]) -> bool:
    return plain(cells[0]) in ("ticker", "symbol", "symbols")


def footer_length(last: Rows) -> int:
    """The number of trailing lines that are blank, or that hold words or totals and not data."""
    for count, cells in enumerate(reversed(last)):
        # A row with a time is data even if it starts with a word, since SUM and TOTAL are also tickers.
        dated = any(looks_like_a_time(cell) and not marks_that_fit(cell) for cell in cells[:40])
        words = (
            re.search(r"[^\W\d_]{3}|^[-=*_`\x1a]+$", "".join(cells))
            and not looks_like_a_time(cells[0])
            and _values(cells) < (1 if cells[0][:1].isdigit() else 2)
        )
        totals = any(cells) and SUMMING_UP.match(cells[0]) and not dated and not any(map(looks_like_a_time, cells[:3]))
        if any(cells) and not words and not totals:
            return count
    return len(last)
