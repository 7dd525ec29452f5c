"""A table's time column as nanoseconds since 1970, UTC."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator

from foxhunt_lit.data.bars import SECOND, Ints
from foxhunt_lit.data.readers.table import Table
from foxhunt_lit.errors import InputError

NAMES = ("timestamp", "datetime", "ts_event", "open_time", "date", "time", "ts", "__index_level_0__")
NAIVE, ZONED = pa.timestamp("ns"), pa.timestamp("ns", "UTC")
# Seconds from 1973 to 2128. Each finer unit then has digits of its own, so the count of digits names the unit.
EPOCH_RANGE = (10**8, 5 * 10**9)

Parser = Callable[[pa.ChunkedArray], pa.ChunkedArray]


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ValueError("name a time zone such as UTC or America/New_York") from error
    return name


Zone = Annotated[str, AfterValidator(_known_zone)]


def read_times(table: Table, zone: str, time_format: str | None = None, column: str | None = None) -> tuple[Ints, str]:
    """Reads typed times, ISO 8601 text, epoch numbers, or text in `time_format`, and says how it did.

    `zone` applies to times that carry none.
    """
    fix = "Call it timestamp, or name it with data.columns.timestamp=NAME."
    name = table.require([column] if column else NAMES, column or "timestamp", fix)
    clock = table.find(["time"]) if name == table.find(["date"]) else None
    values = table.columns[name]
    if clock is None and (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
        kind = ZONED if getattr(values.type, "tz", None) else NAIVE
        times = _parse(table, values, lambda part: part.cast(kind))
    else:
        if pa.types.is_floating(values.type):
            text = _parse(table, values, lambda part: part.cast(pa.int64())).cast(pa.string())
        else:
            text = table.text(name)
        if clock is not None:
            text = pc.binary_join_element_wise(text, table.text(clock), " ")
        times = _parse(table, text, _parser(text[0].as_py(), time_format))
    source = f"times from {name!r}" + (f" and {clock!r}" if clock else "")
    if times.type.tz is not None:
        return np.asarray(times.cast(pa.int64())), f"{source}, which fixes their zone"
    utc = np.asarray(times.cast(pa.int64())) if zone == "UTC" else _localise(table, times, zone)
    return utc, f"{source}, with no zone given, taken as {zone} (data.timezone)"


def _parser(first: str, time_format: str | None) -> Parser:
    """The first row sets the form for all of them."""
    if time_format is not None:
        return lambda text: _by_format(text, time_format)
    if first.isdigit():
        return (lambda text: _by_format(text, "%Y%m%d")) if len(first) == 8 else (lambda text: _epoch(text, len(first)))
    zoned = first.endswith("Z") or any(sign in first[11:] for sign in "+-")
    return lambda text: text.cast(ZONED if zoned else NAIVE)


def _by_format(text: pa.ChunkedArray, time_format: str) -> pa.ChunkedArray:
    times = pc.strptime(text, time_format, "ns")
    # Arrow carries 30 February over into March, so Python checks the rows where that may have happened.
    doubtful = pc.and_(pc.less_equal(pc.day(times), 3), pc.match_substring_regex(text, "29|30|31"))
    for written in text.filter(doubtful).to_pylist():
        datetime.strptime(written, time_format)
    return times


def _epoch(text: pa.ChunkedArray, digits: int) -> pa.ChunkedArray:
    per_second = 1000 ** min(max((digits - 8) // 3, 0), 3)
    counts = np.asarray(text.cast(pa.int64()))
    if not ((counts // per_second >= EPOCH_RANGE[0]) & (counts // per_second < EPOCH_RANGE[1])).all():
        raise ValueError("not an epoch time")
    return pa.chunked_array([pa.array(counts * (SECOND // per_second), ZONED)])


def _parse(table: Table, values: pa.ChunkedArray, parse: Parser) -> pa.ChunkedArray:
    """Parses a whole column at once or, failing that, bisects to the first row that does not parse."""

    def attempt(part: pa.ChunkedArray) -> pa.ChunkedArray | None:
        try:
            return None if part.null_count else parse(part)
        except ValueError:
            return None

    if (parsed := attempt(values)) is not None:
        return parsed
    good, bad = 0, len(values)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if attempt(values[good:middle]) is None else (middle, bad)
    shown = values[good].cast(pa.string()).as_py() or ""
    raise InputError(
        f"{table.place(good)}: {shown[:60]!r} cannot be read as a time.\n"
        "Write every row in one form, such as 2024-03-01 14:30:00, or give the form: data.time_format='%d/%m/%Y %H:%M'."
    )


def _localise(table: Table, times: pa.ChunkedArray, zone: str) -> Ints:
    early, late = (
        np.asarray(pc.assume_timezone(times, zone, ambiguous=side, nonexistent=side).cast(pa.int64()))
        for side in ("earliest", "latest")
    )
    if (unclear := np.flatnonzero(early != late)).size:
        row = int(unclear[0])
        raise InputError(
            f"{table.place(row)}: {times[row]} is skipped or repeated when the clocks change in {zone}.\n"
            "Write the times in UTC or with their offsets."
        )
    return early
