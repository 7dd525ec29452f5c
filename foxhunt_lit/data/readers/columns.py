"""What a table holds (bars, trades or an order book), and which column is which."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from foxhunt_lit.data.bars import FIELDS
from foxhunt_lit.data.book import level_columns
from foxhunt_lit.data.readers.names import SYNONYMS, TICK_VOLUME, plain
from foxhunt_lit.data.readers.numbers import marks_that_fit
from foxhunt_lit.data.readers.table import Table
from foxhunt_lit.errors import InputError

Kind = Literal["bars", "trades", "book"]
Role = Literal["timestamp", "symbol", "open", "high", "low", "close", "volume", "adjusted", "price", "funding"]


@dataclass(frozen=True)
class Columns:
    kind: Kind
    values: dict[str, str]
    """The file's name for each numeric role. A trade's price is its `close`, and its size its `volume`."""
    levels: list[list[str | None]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def column_for(table: Table, named: Mapping[str, str], role: str, needed: bool = False) -> str | None:
    if role not in named and not needed:
        return table.find(SYNONYMS.get(role, ()))
    fix = f"Give the file a header row that has it, or name it with data.columns.{role}=NAME."
    return table.require([named[role]] if role in named else SYNONYMS[role], named.get(role, role), fix)


def symbol_column(table: Table, named: Mapping[str, str], times: list[str]) -> str | None:
    if not table.named and "symbol" not in named:
        return next((name for name in table.names[: table.names.index(times[0])] if not _is_number(table, name)), None)
    return column_for(table, named, "symbol")


def find_columns(table: Table, named: Mapping[str, str], times: list[str]) -> Columns:
    """`named` holds the columns that the user gave, by role."""
    warnings: list[str] = []
    if not table.named and not named.keys() & {*FIELDS[:4], "price"}:
        after = [name for name in table.names[table.names.index(times[-1]) + 1 :] if _is_number(table, name)]
        guess = dict(zip(("price", "volume") if len(after) == 2 else FIELDS, after, strict=False))
        named, order = guess | dict(named), ", ".join(guess)
        warnings.append(
            f"the file has no header, so the columns after the time are taken as {order}. See data.columns."
        )

    funding = {"funding": name} if (name := column_for(table, named, "funding")) else {}
    if "price" in named or not any(column_for(table, named, role) for role in FIELDS[:3]):
        if table.find(["is_snapshot"]):
            raise InputError(f"{table.path} holds changes to a book, not books.\nBring snapshots, quotes or trades.")
        size = column_for(table, named, "volume") if "volume" in named else table.find(SYNONYMS["size"])
        sized = {"volume": size} if size else {}
        if "price" not in named and (levels := level_columns(table.names)):
            return Columns(
                "book", (sized if table.find(["action"]) or "volume" in named else {}) | funding, levels, warnings
            )
        if (price := column_for(table, named, "price")) and (size or "price" in named):
            return Columns("trades", {"close": price} | sized | funding, warnings=warnings)

    values = {role: str(column_for(table, named, role, needed=True)) for role in FIELDS[:4]}
    if volume := column_for(table, named, "volume") if "volume" in named else _volume(table, values["close"]):
        values["volume"] = volume
    else:
        warnings.append(f"{table.path} has no volume column; data.columns.volume=NAME names one.")
    if adjusted := column_for(table, named, "adjusted"):
        values["adjusted"] = adjusted
    return Columns("bars", values | funding, warnings=warnings)


def _is_number(table: Table, name: str) -> bool:
    """By any of its first cells, so that one bad cell cannot shift the columns."""
    return any(marks_that_fit(cell or "") for cell in table.columns[name][:20].to_pylist())


def _volume(table: Table, close: str) -> str | None:
    """Units traded, where there are any; never their value."""
    volume, ticks = table.find(SYNONYMS["volume"]), table.find(TICK_VOLUME)
    if volume and not (ticks and not np.nan_to_num(table.numbers(volume)).any()):
        return volume
    alike = [name for name in table.names if re.match(r"volume.", plain(name))]
    if ticks or len(alike) != 2:
        return ticks
    with np.errstate(all="ignore"):
        first, second, price = (np.log(table.numbers(name)) for name in (*alike, close))
    if (known := np.isfinite(first + second + price)).any():
        misses = [
            np.median(np.abs(units + price - value)[known]) for units, value in ((first, second), (second, first))
        ]
        if min(misses) < min(0.1, max(misses) / 2):
            return alike[int(np.argmin(misses))]
    raise InputError(f"{table.path} has both {alike[0]!r} and {alike[1]!r}.\nChoose one with data.columns.volume=NAME.")
