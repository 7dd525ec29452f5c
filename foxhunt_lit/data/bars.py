"""Bars: the one form that every source of prices takes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from foxhunt_lit.data.periods import periods_of
from foxhunt_lit.notices import Notice, grouped

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Prices = Literal["ohlc", "closes", "none"]

SECOND = 10**9
DAY = 86_400 * SECOND
YEAR = 365.25 * DAY
FIELDS = ("open", "high", "low", "close", "volume")
OPTIONAL = ("book", "factor", "roll", "funding", "universe", "half_spread_bps")
PRICE_FIELDS = {"ohlc": FIELDS[:4], "closes": ("close",), "none": ()}
EARLIEST_BARS = 100
# Fewer gaps than this may all be longer than the bars are.
ENOUGH_GAPS = 10


def iso(time: int) -> str:
    """Nanoseconds since 1970 as an ISO time in UTC."""
    microseconds, rest = divmod(int(time), 1000)
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)
    return moment.isoformat(timespec="microseconds").replace("+", f"{rest:03}+") if rest else moment.isoformat()


def from_iso(text: str) -> int:
    """Undoes `iso`."""
    return int(np.datetime64(text.removesuffix("+00:00"), "ns").astype(np.int64))


def bars_per_year(times: Ints) -> float | None:
    """The rate at which these bars arrived, nights and weekends included. None if no time passes."""
    return (len(times) - 1) * YEAR / float(times[-1] - times[0]) if times[-1] > times[0] else None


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
    book: Floats | None = None
    """At each close: [bar, level, part], as in book.py."""
    factor: Floats | None = None
    """What the quoted prices were multiplied by, to take out splits, dividends or rolls."""
    roll: Floats | None = None
    """How many times the contract changed since the close before."""
    funding: Floats | None = None
    """The share of its value that a long position pays, and a short one gets, for being held into each bar."""
    universe: Flags | None = None
    """Whether a position may be decided on at each close. Without it, one always may."""
    half_spread_bps: Floats | None = None
    prices: Prices = "ohlc"
    """What the source gave. With `closes` all four prices are the close, and with `none` they are all 1."""
    signed: bool = False
    """Whether some price is at or below zero."""
    known_gap: int | None = None
    known_unit: float | None = None
    """For bars that carry an earlier series on, these two are its `usual_gap` and `unit`."""

    @staticmethod
    def of(symbol: str, columns: Mapping[str, Any], signed: bool = False, prices: Prices = "ohlc") -> "Bars":
        extra = {name.removeprefix("extra/"): each for name, each in columns.items() if name.startswith("extra/")}
        own = {name: each for name, each in columns.items() if "/" not in name}
        return Bars(symbol, **own, extra=extra, signed=signed, prices=prices)

    @staticmethod
    def joined(parts: Sequence["Bars"]) -> "Bars":
        """End to end, with the columns that all of them have."""
        tables = [part.columns() for part in parts]
        if len(parts) == 1:
            return parts[0]
        shared = [name for name in tables[0] if all(name in table for table in tables)]
        columns = {name: np.concatenate([table[name] for table in tables]) for name in shared}
        return Bars.of(parts[0].symbol, columns, prices=parts[0].prices)

    def closes_only(self) -> "Bars":
        return replace(self, open=self.close, high=self.close, low=self.close, prices="closes")

    def columns(self) -> dict[str, np.ndarray]:
        """Every array that it has, with the user's as extra/NAME."""
        own = {name: getattr(self, name) for name in ("time", *FIELDS)}
        own |= {f"extra/{name}": values for name, values in self.extra.items()}
        return own | {name: values for name in OPTIONAL if (values := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | Ints) -> "Bars":
        own = {
            name: values[rows] for name in ("time", *FIELDS, *OPTIONAL) if (values := getattr(self, name)) is not None
        }
        return replace(self, **own, extra={name: values[rows] for name, values in self.extra.items()})

    @property
    def usual_gap(self) -> int:
        """The time from one bar to the next, judged by the earliest, so that later bars cannot change it."""
        gaps = np.sort(np.diff(self.time[:EARLIEST_BARS]))
        return self.known_gap or (int(gaps[(len(gaps) - 1) // 2]) if len(gaps) else 1)

    @property
    def unit(self) -> float:
        """If `signed`, a return is a change as a share of this: the size of the first bar's prices."""
        return self.known_unit or float(max(abs(self.high[0]), abs(self.low[0])) or 1)

    @property
    def tradable(self) -> Ints:
        """The runs of bars in which a decision can work, as the first and the one after the last: [run, 2].

        Those are the bars after a close that lies in the universe. A symbol that is never in it has one empty run.
        """
        if self.universe is None:
            return np.array([[1, len(self)]])
        edges = np.flatnonzero(np.diff(self.universe[:-1], prepend=False, append=False)) + 1
        return edges.reshape(-1, 2) if edges.size else np.array([[1, 1]])

    def positive(self, unit: float) -> "Bars":
        """If `signed`, bars whose log returns are these bars' changes over `unit`. Otherwise these bars."""
        if not self.signed:
            return self
        prices = {name: np.exp((getattr(self, name) / unit).clip(-300, 300)) for name in FIELDS[:4]}
        return replace(self, **prices, signed=False)


@dataclass(frozen=True)
class History:
    """The bars of one or more symbols, and what their source noticed about them.

    A *row* is an index into all the symbols' bars laid end to end.
    """

    symbols: tuple[Bars, ...]
    name: str = "bars"
    notices: tuple[Notice, ...] = ()
    readings: tuple[str, ...] = ()
    """How the files were understood."""
    timezone: str = "UTC"
    """Of times that carry none, in the bars' files and in others that refer to them."""
    by_the_clock: bool = True
    """False for bars of so many ticks, units or dollars, whose stamps do not say when they end."""
    own: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Facts about the files' own symbols, before any were rolled, adjusted or made into bars."""
    false_moves: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By symbol, the times at which prices jump by a dividend, split or factor that is missing or applied twice."""
    chosen_from: str = ""
    """If these symbols were chosen from more in the files, a digest of all those."""

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(grouped(self.notices))

    @property
    def has_prices(self) -> bool:
        return all(bars.prices != "none" for bars in self.symbols)

    @cached_property
    def timeline(self) -> Ints:
        """Every time at which some symbol has a bar."""
        first = self.symbols[0].time
        others = [bars.time for bars in self.symbols[1:] if not np.array_equal(bars.time, first)]
        return np.unique(np.concatenate([first, *others])) if others else first

    @cached_property
    def moments(self) -> Ints:
        """Each row's position on the timeline."""
        every = np.arange(len(self.timeline))
        return np.concatenate(
            [every if len(bars) == len(every) else np.searchsorted(self.timeline, bars.time) for bars in self.symbols]
        )

    @cached_property
    def by_close(self) -> "History":
        """With longer bars stamped as the last of the shortest ones within them, so that all are in order of closing.

        A stamp is a bar's start. Booked then, a day's gain would size the orders of that same day's hours.
        """
        gaps = [np.diff(bars.time[:EARLIEST_BARS]) for bars in self.symbols]
        known = [bars.usual_gap for bars, own in zip(self.symbols, gaps, strict=True) if len(own) >= ENOUGH_GAPS]
        shortest = min(known, default=0)
        # A thin market's bars are far apart too, but some of them follow each other.
        longer = [len(own) >= ENOUGH_GAPS and own.min() > 1.5 * shortest for own in gaps]
        if not self.by_the_clock or not any(longer):
            return self
        symbols = zip(self.symbols, longer, strict=True)
        return History(
            tuple(replace(bars, time=bars.time + (bars.usual_gap - shortest) * own) for bars, own in symbols)
        )

    @cached_property
    def periods(self) -> Ints:
        """For each time of the timeline, the period that statistics count it in. An account goes by `by_close`'s."""
        length = min((bars.usual_gap for bars in self.symbols if len(bars) > 1), default=1)
        return periods_of(self.timeline, np.split(self.moments, self.offsets[1:-1]), length)

    @cached_property
    def periods_per_year(self) -> float:
        """0 if no time passes."""
        booked = self.by_close
        return bars_per_year(booked.timeline[np.flatnonzero(np.diff(booked.periods, prepend=-1))]) or 0.0

    @cached_property
    def offsets(self) -> Ints:
        """Each symbol's first row, and then the number of rows."""
        return np.cumsum([0, *map(len, self.symbols)])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the values, the same however the file was named or saved."""
        digest = hashlib.sha256()
        for bars in self.symbols:
            for column in bars.columns().values():
                digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()[:16]

    def stacked(self, names: Sequence[str]) -> Floats:
        """Some of FIELDS: [row, field]."""
        table = np.empty((self.offsets[-1], len(names)))
        for bars, part in zip(self.symbols, np.split(table, self.offsets[1:-1]), strict=True):
            np.stack([getattr(bars, name) for name in names], -1, out=part)
        return table

    def column(self, name: str) -> np.ndarray:
        """`time` or one of FIELDS, by row."""
        return np.concatenate([getattr(bars, name) for bars in self.symbols])
