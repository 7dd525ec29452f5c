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
# With fewer gaps between bars than this, all of them might be longer than the true bar size.
ENOUGH_GAPS = 10


def iso(time: int) -> str:
    """Nanoseconds since 1970 as an ISO time in UTC."""
    microseconds, rest = divmod(int(time), 1000)
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)
    return moment.isoformat(timespec="microseconds").replace("+", f"{rest:03}+") if rest else moment.isoformat()


def from_iso(text: str) -> int:
    """Parses the output of `iso` back into nanoseconds since 1970."""
    return int(np.datetime64(text.removesuffix("+00:00"), "ns").astype(np.int64))


def bars_per_year(times: Ints) -> float | None:
    """The number of bars per calendar year, nights and weekends included. None if the times span no time."""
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
    """The order book at each close: [bar, level, part], laid out as in book.py."""
    factor: Floats | None = None
    """The factor by which the quoted prices were multiplied, to adjust for splits, dividends or rolls."""
    roll: Floats | None = None
    """How many times the contract changed since the previous close."""
    funding: Floats | None = None
    """The share of its value that a long position pays, and a short one receives, for being held into each bar."""
    universe: Flags | None = None
    """Whether a position may be taken at each close. None means that it always may."""
    half_spread_bps: Floats | None = None
    prices: Prices = "ohlc"
    """Which prices the source had. With `closes` all four prices are the close, and with `none` they are all 1."""
    signed: bool = False
    """Whether some price is at or below zero."""
    known_gap: int | None = None
    known_unit: float | None = None
    """For bars that continue an earlier series, `known_gap` and `known_unit` are that series' `usual_gap` and `unit`.
    """

    @staticmethod
    def of(symbol: str, columns: Mapping[str, Any], signed: bool = False, prices: Prices = "ohlc") -> "Bars":
        extra = {name.removeprefix("extra/"): each for name, each in columns.items() if name.startswith("extra/")}
        own = {name: each for name, each in columns.items() if "/" not in name}
        return Bars(symbol, **own, extra=extra, signed=signed, prices=prices)

    @staticmethod
    def joined(parts: Sequence["Bars"]) -> "Bars":
        """Concatenates bars, keeping the columns that all the parts have."""
        tables = [part.columns() for part in parts]
        if len(parts) == 1:
            return parts[0]
        shared = [name for name in tables[0] if all(name in table for table in tables)]
        columns = {name: np.concatenate([table[name] for table in tables]) for name in shared}
        return Bars.of(parts[0].symbol, columns, prices=parts[0].prices)

    def closes_only(self) -> "Bars":
        return replace(self, open=self.close, high=self.close, low=self.close, prices="closes")

    def columns(self) -> dict[str, np.ndarray]:
        """Every array by name. The user's columns are named extra/NAME."""
        own = {name: getattr(self, name) for name in ("time", *FIELDS)}
        own |= {f"extra/{name}": values for name, values in self.extra.items()}
        return own | {name: values for name in OPTIONAL if (values := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | Ints) -> "Bars":
        own = {
            name: values[rows] for name in ("time", *FIELDS, *OPTIONAL) if (values := getattr(self, name)) is not None
        }
        return self.replaced(**own, extra={name: values[rows] for name, values in self.extra.items()})

    def replaced(self, **changes: Any) -> "Bars":
        """As `dataclasses.replace`, which is several times slower. A panel's bars are copied many thousand times."""
        bars = object.__new__(Bars)
        vars(bars).update(vars(self), **changes)
        return bars

    @property
    def usual_gap(self) -> int:
        """The median time between bars. Only the earliest bars are used, so that later ones cannot change it."""
        if self.known_gap:
            return self.known_gap
        earliest = self.time[:EARLIEST_BARS]
        gaps = np.sort(earliest[1:] - earliest[:-1])
        return int(gaps[(len(gaps) - 1) // 2]) if len(gaps) else 1

    @property
    def unit(self) -> float:
        """The size of the first bar's prices. If `signed`, a return is a price change divided by this."""
        return self.known_unit or float(max(abs(self.high[0]), abs(self.low[0])) or 1)

    @property
    def tradable(self) -> Ints:
        """The runs of bars in which an order can be executed, as [start, stop) bounds: [run, 2].

        Those are the bars that follow a close in the universe. A symbol that is never in the universe has one empty
        run.
        """
        if self.universe is None:
            return np.array([[1, len(self)]])
        edges = np.flatnonzero(np.diff(self.universe[:-1], prepend=False, append=False)) + 1
        return edges.reshape(-1, 2) if edges.size else np.array([[1, 1]])

    def positive(self, unit: float) -> "Bars":
        """Bars with positive prices. If `signed`, their log returns are these bars' price changes divided by `unit`."""
        if not self.signed:
            return self
        prices = {name: np.exp((getattr(self, name) / unit).clip(-300, 300)) for name in FIELDS[:4]}
        return replace(self, **prices, signed=False)


@dataclass(frozen=True)
class History:
    """The bars of one or more symbols, with the warnings and facts collected while reading them.

    A *row* is an index into all the symbols' bars laid end to end.
    """

    symbols: tuple[Bars, ...]
    name: str = "bars"
    notices: tuple[Notice, ...] = ()
    readings: tuple[str, ...] = ()
    """Descriptions of how the files were interpreted, such as which column held the time."""
    timezone: str = "UTC"
    """The zone of times that have none, both in the bars' files and in files that refer to them."""
    by_the_clock: bool = True
    """False for tick, volume or dollar bars, whose timestamps do not tell when they end."""
    own: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Facts about each symbol as the files have it, before any rolling, adjusting or making of bars."""
    false_moves: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By symbol, the times at which prices jump by a dividend, split or factor that is missing or applied twice."""
    chosen_from: str = ""
    """If these symbols were selected from a larger set in the files, a digest of that set's names."""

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
        """This history with timestamps that put bars of different sizes in order of their closes.

        A longer bar gets the timestamp of the last of the shortest bars within it. A timestamp is normally a bar's
        start, and a daily gain booked at that time would affect the size of the same day's hourly orders.
        """
        gaps = [np.diff(bars.time[:EARLIEST_BARS]) for bars in self.symbols]
        known = [bars.usual_gap for bars, own in zip(self.symbols, gaps, strict=True) if len(own) >= ENOUGH_GAPS]
        shortest = min(known, default=0)
        # The smallest gap is used, since a thinly traded symbol also has long gaps, but some of its bars are adjacent.
        longer = [len(own) >= ENOUGH_GAPS and own.min() > 1.5 * shortest for own in gaps]
        if not self.by_the_clock or not any(longer):
            return self
        symbols = zip(self.symbols, longer, strict=True)
        return History(
            tuple(replace(bars, time=bars.time + (bars.usual_gap - shortest) * own) for bars, own in symbols)
        )

    @cached_property
    def periods(self) -> Ints:
        """The period that statistics assign to each time of the timeline. Accounts use the periods of `by_close`."""
        length = min((bars.usual_gap for bars in self.symbols if len(bars) > 1), default=1)
        return periods_of(self.timeline, np.split(self.moments, self.offsets[1:-1]), length)

    @cached_property
    def periods_per_year(self) -> float:
        """The number of periods per calendar year, or 0 if the bars span no time."""
        booked = self.by_close
        return bars_per_year(booked.timeline[np.flatnonzero(np.diff(booked.periods, prepend=-1))]) or 0.0

    @cached_property
    def offsets(self) -> Ints:
        """Each symbol's first row, and then the number of rows."""
        return np.cumsum([0, *map(len, self.symbols)])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the values, which does not depend on the file's name or format."""
        digest = hashlib.sha256()
        for bars in self.symbols:
            for column in bars.columns().values():
                digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()[:16]

    def stacked(self, names: Sequence[str]) -> Floats:
        """The named FIELDS of all the symbols, as one table: [row, field]."""
        table = np.empty((self.offsets[-1], len(names)))
        for bars, part in zip(self.symbols, np.split(table, self.offsets[1:-1]), strict=True):
            np.stack([getattr(bars, name) for name in names], -1, out=part)
        return table

    def column(self, name: str) -> np.ndarray:
        """`time` or one of FIELDS, for every row."""
        return np.concatenate([getattr(bars, name) for bars in self.symbols])
