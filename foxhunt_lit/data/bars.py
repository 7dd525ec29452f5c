"""Bars: the one form that every source of prices takes."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

SECOND = 10**9
DAY = 86_400 * SECOND
YEAR = 365.25 * DAY
FIELDS = ("open", "high", "low", "close", "volume")


def iso(time: int) -> str:
    """Nanoseconds since 1970 as an ISO time in UTC."""
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(time) // 1000)).isoformat()


def bars_per_year(times: Ints) -> float | None:
    """The rate at which these bars arrived, nights and weekends included. None for a single bar."""
    return (len(times) - 1) * YEAR / float(times[-1] - times[0]) if len(times) > 1 else None


@dataclass(frozen=True)
class Bars:
    """One symbol's bars, oldest first. `time` is in nanoseconds since 1970, UTC; `extra` holds the user's columns."""

    symbol: str
    time: Ints
    open: Floats
    high: Floats
    low: Floats
    close: Floats
    volume: Floats
    extra: Mapping[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | Ints) -> "Bars":
        columns = {name: getattr(self, name)[rows] for name in ("time", *FIELDS)}
        return replace(self, **columns, extra={name: values[rows] for name, values in self.extra.items()})


@dataclass(frozen=True)
class History:
    """The bars of one or more symbols, and what their source noticed about them.

    A *row* is an index into all the symbols' bars laid end to end.
    """

    symbols: tuple[Bars, ...]
    name: str = "bars"
    warnings: tuple[str, ...] = ()
    readings: tuple[str, ...] = ()
    """How the files were understood."""
    timezone: str = "UTC"
    """Of times that carry none, in the bars' files and in others that refer to them."""

    @cached_property
    def timeline(self) -> Ints:
        """Every time at which some symbol has a bar."""
        return self.symbols[0].time if len(self.symbols) == 1 else np.unique(self.column("time"))

    @cached_property
    def offsets(self) -> Ints:
        """Each symbol's first row, and then the number of rows."""
        return np.cumsum([0, *map(len, self.symbols)])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the values, the same however the file was named or saved."""
        digest = hashlib.sha256()
        for bars in self.symbols:
            for column in (bars.time, *(getattr(bars, name) for name in FIELDS), *bars.extra.values()):
                digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()[:16]

    def column(self, name: str) -> np.ndarray:
        """`time` or one of FIELDS, by row."""
        return np.concatenate([getattr(bars, name) for bars in self.symbols])
