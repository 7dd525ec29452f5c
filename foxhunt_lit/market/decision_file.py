"""Reading the user's own decisions."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foxhunt_lit.data.bars import History, Ints, iso
from foxhunt_lit.data.readers.formats import read_table
from foxhunt_lit.data.readers.table import Table
from foxhunt_lit.data.readers.times import Clock, read_times, time_columns
from foxhunt_lit.errors import InputError
from foxhunt_lit.market.actions import AGGRESSIVE, MARKET, ORDERS, URGENCIES, Decisions

LARGEST_TARGET = 1e6


def read_decisions(path: Path, history: History, zone: str = "UTC") -> list[Decisions]:
    """Decisions for each seed and symbol in the file, from the bar after its first decision to the last bar.

    A bar with no row sends no order.
    """
    return _decisions(read_table(path), history, zone)


def read_log(path: Path, history: History) -> list[Decisions]:
    """The decisions in a decisions file, a ledger or a run folder, each account's from its first to its last."""
    table = read_table(path / "ledger.parquet" if (path / "config.yaml").is_file() else path)
    # A ledger stamps a decision with the bar in which it worked.
    is_ledger = all(table.find([name]) for name in ("holding", "fill_price", "net"))
    accounts = _decisions(table, history, history.timezone, delay=0 if is_ledger else 1)
    made = [(each, np.flatnonzero(~np.isnan(each.target))) for each in accounts]
    return [each[rows[0] : rows[-1] + 1] for each, rows in made if rows.size]


def _decisions(table: Table, history: History, zone: str, delay: int = 1) -> list[Decisions]:
    path = table.path
    target = _numbers(table, table.require(["target"], "target", "Add the exposure wanted, as a fraction of equity."))
    seed = _seeds(table)
    symbol = _symbols(table, history)
    order = _words(table, "order", ORDERS, MARKET)
    urgency = _words(table, "urgency", URGENCIES, AGGRESSIVE)
    time, _ = read_times(table, Clock(timezone=zone), time_columns(table), symbol + len(history.symbols) * seed)

    accounts = []
    for index in np.unique(symbol).tolist():
        bars, offset = history.symbols[index], history.offsets[index]
        rows = np.arange(max(np.searchsorted(bars.time, time.min(), side="right" if delay else "left"), 1), len(bars))
        for number in np.unique(seed).tolist():
            lines = np.flatnonzero((symbol == index) & (seed == number))
            works_in = _bars_decided_at(table, lines, time, bars.time, bars.symbol) + delay
            columns = []
            for values, otherwise in ((target, np.nan), (order, MARKET), (urgency, AGGRESSIVE)):
                column = np.full(len(bars) + 1, otherwise)
                column[works_in] = values[lines]
                columns.append(column[rows])
            if rows.size:
                accounts.append(Decisions(number, index, rows + offset, np.zeros_like(rows), *columns))
    if not accounts:
        raise InputError(f"{path}: no bar follows any decision.\nA decision works in the bar after its timestamp.")
    return sorted(accounts, key=lambda decisions: decisions.seed)


def _refuse(table: Table, bad: np.ndarray, column: str, problem: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise InputError(f"{table.place(row)}: {column} {table.value(column, row)} {problem}.\nCorrect the row.")


def _numbers(table: Table, column: str) -> np.ndarray:
    values = table.numbers(column)
    _refuse(table, ~(np.abs(values) <= LARGEST_TARGET), column, "is not a usable number")
    return values


def _seeds(table: Table) -> Ints:
    if (column := table.find(["seed"])) is None:
        return np.zeros(len(table), np.int64)
    values = table.numbers(column)
    _refuse(table, ~((values == values.round()) & (np.abs(values) < 2**53)), column, "is not a whole number")
    return values.astype(np.int64)


def _index(table: Table, column: str, text: pa.ChunkedArray, words: list[str], problem: str) -> Ints:
    index = np.asarray(pc.index_in(text, pa.array(words)).fill_null(-1), np.int64)
    _refuse(table, index < 0, column, problem)
    return index


def _words(table: Table, name: str, words: tuple[str, ...], default: int) -> Ints:
    if (column := table.find([name])) is None:
        return np.full(len(table), default)
    return _index(table, column, pc.utf8_lower(table.text(column)), list(words), f"is not one of {', '.join(words)}")


def _symbols(table: Table, history: History) -> Ints:
    known = [bars.symbol for bars in history.symbols]
    if (column := table.find(["symbol", "ticker"])) is not None:
        return _index(table, column, table.text(column), known, f"is not among the bars' ({', '.join(known[:10])})")
    if len(known) > 1:
        raise InputError(
            f"{table.path} has no symbol column, and the bars hold {len(known)} symbols.\n"
            "Add the column, or choose one with data.symbol=NAME."
        )
    return np.zeros(len(table), np.int64)


def _bars_decided_at(table: Table, lines: Ints, time: Ints, bar_times: Ints, symbol: str) -> Ints:
    bars = np.searchsorted(bar_times, time[lines]).clip(max=len(bar_times) - 1)
    if (strays := lines[bar_times[bars] != time[lines]]).size:
        raise InputError(
            f"{table.place(strays[0])}: {symbol} has no bar at {iso(time[strays[0]])}.\n"
            "Stamp each decision as the bar at whose close it is made; data.timezone applies to both files."
        )
    order = np.argsort(bars, kind="stable")
    if (twice := np.flatnonzero(np.diff(bars[order]) == 0)).size:
        first, second = lines[order[twice[0] : twice[0] + 2]]
        raise InputError(
            f"{table.place(first)} and {table.unit} {table.lines[second]}: two decisions for {symbol} at "
            f"{iso(time[first])}.\nRemove one, or tell them apart with a seed column."
        )
    return bars
