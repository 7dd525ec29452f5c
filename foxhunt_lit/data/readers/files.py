"""Bars from Parquet and CSV files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from foxhunt_lit.data.bars import FIELDS, Bars, Floats, History, Ints
from foxhunt_lit.data.durations import Duration
from foxhunt_lit.data.readers.paths import find_files, sample_file, symbol_of
from foxhunt_lit.data.readers.rows import faults, in_order
from foxhunt_lit.data.readers.table import Table, read_table
from foxhunt_lit.data.readers.times import Zone, read_times
from foxhunt_lit.data.resample import resample
from foxhunt_lit.errors import InputError
from foxhunt_lit.settings import Name, Names, Settings, suggest

Role = Literal["timestamp", "symbol", "open", "high", "low", "close", "volume"]
SYNONYMS = {
    "symbol": ("symbol", "ticker"),
    "open": ("open", "o"),
    "high": ("high", "h"),
    "low": ("low", "l"),
    "close": ("close", "c"),
    "volume": ("volume", "vol", "v"),
}


@dataclass(frozen=True)
class _Piece:
    """One symbol's rows from one file."""

    bars: Bars
    table: Table
    rows: Ints


@dataclass(frozen=True)
class _Notes:
    """What reading has met so far."""

    symbols: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    readings: list[str] = field(default_factory=list)


class BarFiles(Settings):
    """Where the bars are and how to read them. With no `path`, the sample series: NASDAQ daily bars."""

    path: Path | None = None
    symbol: Names | None = None
    timezone: Zone = "UTC"
    time_format: Name | None = None
    columns: dict[Role, Name] = {}
    extra_features: Names = ()
    resample: Duration | None = None
    bad_rows: Literal["refuse", "drop"] = "refuse"

    def load(self) -> History:
        if self.path is None:
            return self.model_copy(update={"path": sample_file(), "time_format": "%m/%d/%Y"}).load()
        files = find_files(self.path)
        notes = _Notes()
        pieces: dict[str, list[_Piece]] = {}
        for file in files:
            for piece in self._read(read_table(file), symbol_of(file, len(files) > 1), notes):
                pieces.setdefault(piece.bars.symbol, []).append(piece)
        for symbol in self.symbol or ():
            if symbol not in notes.symbols:
                raise InputError(
                    f"{self.path} has no symbol {symbol}.\n{suggest(symbol, notes.symbols, 'data.symbol=')}"
                )
        if not pieces:
            raise InputError(f"no sound rows are left in {self.path}.\n{notes.warnings[-1]}")

        symbols = []
        for symbol in sorted(pieces):
            bars, repairs = _join(pieces[symbol])
            symbols.append(resample(bars, self.resample) if self.resample else bars)
            notes.warnings.extend(repairs)
        name = symbols[0].symbol if len(symbols) == 1 else f"{symbols[0].symbol}+{len(symbols) - 1}"
        readings = tuple(dict.fromkeys(notes.readings))
        return History(tuple(symbols), name, tuple(notes.warnings), readings, self.timezone)

    def _read(self, table: Table, default_symbol: str, notes: _Notes) -> Iterator[_Piece]:
        symbols, codes = self._symbols(table, default_symbol)
        notes.symbols.update(symbols)
        wanted = np.isin(codes, [code for code, name in enumerate(symbols) if not self.symbol or name in self.symbol])
        table, codes = table.where(wanted), codes[wanted]
        if not len(table):
            return
        names = self._value_columns(table, notes.warnings)
        time, how = read_times(table, self.timezone, self.time_format, self.columns.get("timestamp"))
        notes.readings.extend([how, ", ".join(f"{role} from {name!r}" for role, name in names.items())])
        values = {"volume": np.zeros(len(table))} | {role: table.numbers(name) for role, name in names.items()}
        sound = np.flatnonzero(self._sound(table, values, names, notes.warnings))
        extra = {name: values[f"extra/{name}"] for name in self.extra_features}
        by_symbol = sound[np.argsort(codes[sound], kind="stable")]
        for rows in np.split(by_symbol, np.flatnonzero(np.diff(codes[by_symbol])) + 1):
            if rows.size:
                bars = Bars(symbols[codes[rows[0]]], time, **{name: values[name] for name in FIELDS}, extra=extra)
                yield _Piece(bars[rows], table, rows)

    def _column(self, table: Table, role: str, needed: bool) -> str | None:
        named = {str(key): name for key, name in self.columns.items()}.get(role)
        if named is None and not needed:
            return table.find(SYNONYMS[role])
        fix = f"Give the file a header row that has it, or name it with data.columns.{role}=NAME."
        return table.require([named] if named else SYNONYMS[role], named or role, fix)

    def _symbols(self, table: Table, default: str) -> tuple[list[str], Ints]:
        """The file's symbols, and each row's index into them."""
        if (column := self._column(table, "symbol", needed=False)) is None:
            return [default], np.zeros(len(table), np.int64)
        encoded = table.text(column).combine_chunks().dictionary_encode()
        symbols, codes = encoded.dictionary.to_pylist(), np.asarray(encoded.indices, np.int64)
        if "" in symbols:
            raise InputError(f"{table.place(int(np.argmax(codes == symbols.index(''))))}: no symbol.\nCorrect the row.")
        return symbols, codes

    def _value_columns(self, table: Table, warnings: list[str]) -> dict[str, str]:
        """The file's name for each numeric column that is wanted."""
        names = {role: name for role in FIELDS if (name := self._column(table, role, needed=role != "volume"))}
        if "volume" not in names:
            warnings.append(f"{table.path} has no volume column; data.columns.volume=NAME names one.")
        adjusted = table.find(["adj close", "adjusted close"])
        if adjusted and not np.array_equal(table.numbers(adjusted), table.numbers(names["close"]), equal_nan=True):
            warnings.append(f"{table.path}: {adjusted!r} is not used, so splits and dividends count as price moves.")
        for name in self.extra_features:
            names[f"extra/{name}"] = table.require([name], name, "Correct data.extra_features.")
        return names

    def _sound(self, table: Table, values: dict[str, Floats], names: dict[str, str], warnings: list[str]) -> np.ndarray:
        bad, first, problem = np.zeros(len(table), bool), len(table), ""
        for rows, wording, roles in faults(values):
            bad |= rows
            if rows[:first].any():
                first = int(rows.argmax())
                quoted = (f"{role.removeprefix('extra/')} {table.value(names[role], first)}" for role in roles)
                problem = f"{table.place(first)}: {wording.format(*quoted)}."
        if problem and self.bad_rows == "refuse":
            raise InputError(f"{problem}\nCorrect the row, or pass data.bad_rows=drop to leave such rows out.")
        if problem:
            warnings.append(f"dropped {bad.sum():,} bad rows. The first is {problem}")
        return ~bad


def _join(pieces: list[_Piece]) -> tuple[Bars, list[str]]:
    parts = [piece.bars for piece in pieces]
    ends = np.cumsum([len(part) for part in parts])

    def place(row: int) -> str:
        index = int(np.searchsorted(ends, row, side="right"))
        return pieces[index].table.place(pieces[index].rows[row - ends[index]])

    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in ("time", *FIELDS)}
    extra = {name: np.concatenate([part.extra[name] for part in parts]) for name in parts[0].extra}
    return in_order(Bars(parts[0].symbol, **columns, extra=extra), place)
