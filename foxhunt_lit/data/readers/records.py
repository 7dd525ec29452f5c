"""Splits a table's rows into each symbol's records: bars, or trades or order books that will be made into bars."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from foxhunt_lit.data.bars import FIELDS, Bars, Floats, Ints
from foxhunt_lit.data.futures import is_spread, root_of
from foxhunt_lit.data.readers import databento
from foxhunt_lit.data.readers.bad_rows import Rows, sound_rows
from foxhunt_lit.data.readers.columns import Columns, Kind, find_columns, require_named, symbol_column, unused_actions
from foxhunt_lit.data.readers.corporate_actions import ACTIONS, Jumps
from foxhunt_lit.data.readers.options import ReadOptions
from foxhunt_lit.data.readers.rows import UNUSED
from foxhunt_lit.data.readers.symbols import row_keys
from foxhunt_lit.data.readers.table import Table
from foxhunt_lit.data.readers.time_columns import time_columns
from foxhunt_lit.data.readers.times import read_times
from foxhunt_lit.data.readers.wide import stacked_if_closes
from foxhunt_lit.errors import InputError
from foxhunt_lit.notices import Notice, a_few

# The prefix of extra columns that only the reader needs. No command line can contain it, so names cannot clash.
HIDDEN = "\0"
PUBLISHER, INSTRUMENT = f"{HIDDEN}publisher", f"{HIDDEN}instrument"
BLANK_MEANS = {"volume": "zero", "funding": "no payment"}


@dataclass(frozen=True)
class SymbolRecords:
    """One symbol's records from one file. For a trade or a book, all four prices are its price or its mid."""

    kind: Kind
    bars: Bars
    path: Path
    unit: str
    lines: Ints
    received: tuple[int, int] | None
    """When the file's first and last records were received, if it says."""
    named_by_file: bool
    """Whether the file has no symbols, so that its own name stands for one."""


@dataclass(frozen=True)
class ReadLog:
    """What has been collected so far while reading: symbols, warnings, interpretations and price jumps."""

    symbols: set[str] = field(default_factory=set)
    expected: set[str] = field(default_factory=set)
    """The wanted symbols that have rows within the dates, sound or not."""
    notices: list[Notice] = field(default_factory=list)
    readings: list[str] = field(default_factory=list)
    jumps: list[Jumps] = field(default_factory=list)

    def warn(self, kind: str, subject: object, text: str) -> None:
        self.notices.append(Notice(kind, subject, text))


def read_records(
    table: Table, default_symbol: str, options: ReadOptions, any_sign: bool, log: ReadLog
) -> Iterator[SymbolRecords]:
    """Yields the records of each wanted symbol in a table. `any_sign` allows prices at or below zero."""
    named = {str(role): name for role, name in options.columns.items()}
    if options.decimal:
        table = replace(table, decimal="," if options.decimal == "comma" else ".")
    table, times, symbol = _with_keys(table, named, options, log)
    table, symbols, codes = _symbols(table, symbol, default_symbol, times, options, log)
    log.symbols.update(symbols, filter(None, map(root_of, symbols)))
    wanted = np.array([not options.symbol or bool({name, root_of(name)} & set(options.symbol)) for name in symbols])[
        codes
    ]
    if options.publisher is not None:
        publisher = table.require(databento.PUBLISHER_ID, "publisher_id", "Leave out data.publisher.")
        wanted &= table.numbers(publisher) == options.publisher
    if databento.has_other_events(table, "price" in named):
        wanted &= databento.trade_rows(table)
    table, codes = table.where(wanted), codes[wanted]
    if not len(table):
        return
    columns, time, how = _columns_and_times(table, named, times, codes, options)

    names = columns.values | {f"extra/{name}": str(table.find([name])) for name in options.extra_features}
    roles = [f"{role} from {name!r}" for role, name in names.items()]
    roles += [f"{min(len(columns.levels), options.levels)} levels"] * bool(columns.levels)
    log.readings.extend([*table.readings, *how, f"{columns.kind}: {', '.join(roles)}"])
    log.notices.extend([*table.notices, *columns.notices])
    if not (kept := options.within_dates(time)).all():
        table, codes, time = table.where(kept), codes[kept], time[kept]
        if not len(table):
            return

    log.expected.update(symbols[code] for code in np.flatnonzero(np.bincount(codes)))
    received = databento.received_span(table, options) if columns.kind != "bars" else None
    values, book = _values(table, names, columns, options, log)
    if (priceless := databento.priceless_rows(table, names, values)).any():
        text = f"{table.path}: left out {priceless.sum():,} {columns.kind} that have no price, and their volume."
        log.warn(f"files have {columns.kind} with no price", table.path, text)
        table, codes, time = table.where(~priceless), codes[~priceless], time[~priceless]
        values = {role: column[~priceless] for role, column in values.items()}
    # A spread may trade at any price. It is dropped later unless it was asked for, so its sign is not checked here.
    signed = np.array([any_sign or (is_spread(name) and not options.symbol) for name in symbols])[codes]
    # A blank in a user's column is no fault. It stays NaN, and `features.blanks` says what becomes of it.
    with_gaps = [role for role in names if role.startswith("extra/") and np.isnan(values[role]).any()]
    checked = values | {role: np.where(table.blank(names[role]), 0.0, values[role]) for role in with_gaps}
    checked = checked if options.keep_blanks else values
    valid = np.flatnonzero(
        sound_rows(Rows(table, names, checked, times, time, symbols, codes), signed, options, log.notices)
    )
    extra = {name: values[f"extra/{name}"] for name in options.extra_features}
    ids = {PUBLISHER: table.find(databento.PUBLISHER_ID), INSTRUMENT: databento.instrument_column(table)}
    extra |= {key: table.numbers(name) for key, name in ids.items() if name and table.holds_numbers(name)}
    extra |= {HIDDEN + role: values[role] for role in ("contract", *ACTIONS) if role in values}
    for role, name in unused_actions(table, named).items() if "close" in values and columns.kind == "bars" else ():
        extra[f"{UNUSED}{role} {name}"] = np.nan_to_num(table.numbers(name))
    close = _middle(book) if book is not None else values["close"] if "close" in values else np.ones(len(table))
    open_, high, low = (values.get(name, close) for name in FIELDS[:3])
    factor = values["adjusted"] / np.where(close == 0, 1, close) if "adjusted" in values else None
    volume = values.get("volume", np.zeros(len(table)))
    every = replace(
        Bars("", time, open_, high, low, close, volume, extra, book, factor, prices=columns.prices),
        funding=values.get("funding"),
        universe=values["universe"] == 1 if "universe" in values else None,
        half_spread_bps=values.get("half_spread_bps"),
    )

    named_by_file = symbol is None and symbols == [default_symbol]
    by_symbol = valid[np.argsort(codes[valid], kind="stable")] if len(symbols) > 1 else valid
    for rows in np.split(by_symbol, np.flatnonzero(np.diff(codes[by_symbol])) + 1):
        if rows.size:
            bars = replace(every if len(rows) == len(every) else every[rows], symbol=symbols[codes[rows[0]]])
            yield SymbolRecords(columns.kind, bars, table.path, table.unit, table.lines[rows], received, named_by_file)


def _with_keys(
    table: Table, named: dict[str, str], options: ReadOptions, log: ReadLog
) -> tuple[Table, list[str], str | None]:
    """The table with a row for each time and symbol, its time columns, and its symbol column if it has one."""
    if "timestamp" in named and not table.find([named["timestamp"]]):
        require_named(table, named, options.extra_features)
    times = time_columns(table, named.get("timestamp") or databento.sample_time_column(table), log.notices)
    if not options.extra_features or options.symbol:
        table = stacked_if_closes(table, named, times, options.extra_features)
    symbol = symbol_column(table, named, times)
    return table, *row_keys(table, named, options.extra_features, times, symbol, log.notices)


def _symbols(
    table: Table, column: str | None, default: str, times: list[str], options: ReadOptions, log: ReadLog
) -> tuple[Table, list[str], Ints]:
    """The rows that have a symbol, the file's symbols, and each row's index into them."""
    if column is None and (instrument := databento.instrument_column(table)):
        names, codes = table.codes(instrument)
        if databento.are_several_symbols(codes, table, times, options):
            text = f"{table.path} has no symbols, so its instruments go by their ids."
            log.warn("files have no symbols", table.path, text)
            return table, names, codes
    if column is None:
        return table, [default], np.zeros(len(table), np.int64)
    symbols, codes = table.codes(column)
    if column in table.number_columns and (digits := [name for name in symbols if name.isdigit() and name[0] != "0"]):
        text = (
            f"{table.path} stores symbols as numbers, which are read without any leading zeros "
            f"that the sheet shows: {a_few(digits)}. To keep a ticker such as 0700, store it as text."
        )
        log.warn("workbooks store symbols as numbers", table.path, text)
    if "" not in symbols:
        return table, symbols, codes
    blank = codes == symbols.index("")
    problem = (
        f"{table.place(blank.argmax())}: no symbol, in {blank.sum():,} of {len(table):,} rows. pandas blanks tickers "
        "such as NA and NULL, unless it reads them with keep_default_na=False."
    )
    if blank.all():
        raise InputError(f"{table.path}: the column {column!r} is empty.\nFill it in, or remove it.")
    if options.bad_rows == "refuse":
        raise InputError(f"{problem}\nFill them in, or pass data.bad_rows=drop, which leaves {(~blank).sum():,} rows.")
    log.warn("files had rows with no symbol", table.path, f"{problem} Those rows are dropped.")
    return (table := table.where(~blank)), *table.codes(column)


def _columns_and_times(
    table: Table, named: dict[str, str], times: list[str], codes: Ints, options: ReadOptions
) -> tuple[Columns, Ints, list[str]]:
    """The columns by role, the times, and how the times were read. One refusal gives every key that is needed."""
    problems: list[str] = []
    with _collecting(problems):
        require_named(table, named, options.extra_features)
        columns = find_columns(table.decimal_assumed(), named, times, bool(options.extra_features))
    with _collecting(problems):
        time, how = read_times(table, options, times, codes)
    with _collecting(problems):
        for name in table.distinct_names if problems and table.decimal is None else ():
            if name not in times and table.holds_numbers(name):
                table.numbers(name)
    if problems:
        raise InputError("\n".join(problems))
    return columns, time, how


@contextmanager
def _collecting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems.append(str(error))


def _values(
    table: Table, names: dict[str, str], columns: Columns, options: ReadOptions, log: ReadLog
) -> tuple[dict[str, Floats], Floats | None]:
    """The numeric columns by role, and the order book if there is one: [row, level, part], as in book.py."""
    values = {role: _numbers(table, role, name) for role, name in names.items()}
    for role, meaning in BLANK_MEANS.items():
        if role in values and np.isnan(values[role]).any() and (blank := table.blank(names[role])).any():
            values[role] = np.where(blank, 0.0, values[role])
            text = f"{table.place(blank.argmax())}: no {role}, taken as {meaning} ({blank.sum():,} such rows)."
            log.warn(f"files have rows with no {role}", table.path, text)
    prices, book = [role for role in FIELDS[:4] if role in values], None
    if columns.kind == "book":
        book = np.zeros((len(table), min(len(columns.levels), options.levels), 4))
        for level, part in np.ndindex(book.shape[1:]):
            if name := columns.levels[level][part]:
                book[:, level, part] = _level(table, name, level == 0 and options.bad_rows == "refuse", log)
        if "volume" in values and table.find(["action"]):
            values["volume"] = values["volume"] * databento.trade_rows(table)

    shown = values.get("close", np.zeros(1)) if book is None else book[:, 0, :2]
    if databento.in_fixed_point(table, shown):
        log.readings.append("prices in Databento's fixed point, of billionths")
        values |= {role: databento.from_fixed_point(values[role]) for role in prices}
        if book is not None:
            book[..., :2] = databento.from_fixed_point(book[..., :2])
    return values, book


def _numbers(table: Table, role: str, name: str) -> Floats:
    if role == "universe":
        return table.flags(name)
    if role == "contract":
        # Only a change of contract matters. Hashing its name gives a contract the same number in every file.
        texts, codes = table.codes(name)
        numbers = np.array([zlib.crc32(text.encode()) for text in texts], float)[codes]
        return np.where(table.blank(name), np.nan, numbers)
    values = table.numbers(name)
    return np.where(table.blank(name), 0.0, values) if role in ("dividend", "split") else values


def _level(table: Table, name: str, needed: bool, log: ReadLog) -> Floats:
    """Reads one column of an order book. A bad cell raises an error only if the level is `needed`.

    A bad cell deep in a book spoils only that level, and no price at which orders fill, so a warning is enough.
    """
    values = table.numbers(name)
    if np.isnan(values).any() and (bad := np.isnan(values) & ~table.blank(name)).any():
        problem = f"{table.place(bad.argmax())}: {name} {table.value(name, bad.argmax())} is not a usable number"
        if needed:
            raise InputError(f"{problem}.\nCorrect the row, or pass data.bad_rows=drop to leave such rows out.")
        text = f"{problem}, so that level is taken as empty ({bad.sum():,} such rows)."
        log.warn("columns of a book have bad cells", f"{table.path}: {name}", text)
    return values


def _middle(book: Floats) -> Floats:
    return (book[:, 0, 0] + book[:, 0, 1]) / 2
