"""Which rows make sound bars: impossible values, order and repeats."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from foxhunt_lit.data.bars import FIELDS, Bars, Floats, Ints, iso
from foxhunt_lit.errors import InputError

# Prices saved as float32 or to a few decimals can cross by this share without being wrong.
ROUNDING = 1e-6
LARGEST = 1e30

Fault = tuple[np.ndarray, str, tuple[str, ...]]


def faults(values: Mapping[str, Floats]) -> Iterator[Fault]:
    """For each way in which a row can be impossible: the rows, the wording, and the columns to quote in it."""
    for name, column in values.items():
        yield ~(np.abs(column) < LARGEST), "{} is not a usable number", (name,)
    for name in FIELDS[:4]:
        yield values[name] <= 0, "{} is not above zero", (name,)
    yield values["volume"] < 0, "{} is negative", ("volume",)
    for name in ("low", "open", "close"):
        yield values["high"] < values[name] * (1 - ROUNDING), "{} is below {}", ("high", name)
    for name in ("open", "close"):
        yield values["low"] > values[name] * (1 + ROUNDING), "{} is above {}", ("low", name)


def in_order(bars: Bars, place: Callable[[int], str]) -> tuple[Bars, list[str]]:
    """Sorts by time and merges equal rows, with a warning for each. Rows that share a time and differ are refused."""
    if (np.diff(bars.time) > 0).all():
        return bars, []
    warnings = []
    order: Ints = np.argsort(bars.time, kind="stable")
    if backward := int((np.diff(bars.time) < 0).sum()):
        warnings.append(f"{bars.symbol}: sorted by time; {backward:,} rows were earlier than the row before.")
    bars = bars[order]
    repeats = np.flatnonzero(np.diff(bars.time) == 0)
    columns = [*(getattr(bars, name) for name in FIELDS), *bars.extra.values()]
    conflicts = repeats[np.any([column[repeats] != column[repeats + 1] for column in columns], axis=0)]
    if conflicts.size:
        row = conflicts[0]
        raise InputError(
            f"{place(order[row])} and {place(order[row + 1])}: two different bars for {bars.symbol} at "
            f"{iso(bars.time[row])}.\nRemove the wrong one, or add a symbol column if they are different symbols."
        )
    if repeats.size:
        warnings.append(f"{bars.symbol}: merged {repeats.size:,} repeated rows.")
    return bars[np.delete(np.arange(len(bars)), repeats)], warnings
