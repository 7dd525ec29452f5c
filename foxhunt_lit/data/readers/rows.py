"""Which rows make sound records: impossible values, order and repeats."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from foxhunt_lit.data.bars import FIELDS, Bars, Floats, Ints, iso
from foxhunt_lit.errors import InputError

# Prices saved as float32 or to a few decimals can cross by this share without being wrong.
ROUNDING = 1e-6
LARGEST = 1e30

Fault = tuple[np.ndarray, str, tuple[str, ...]]


def faults(values: Mapping[str, Floats], signed: np.ndarray) -> Iterator[Fault]:
    """For each way in which a row can be impossible: the rows, the wording, and the columns to quote in it.

    Rows marked `signed` may have prices at or below zero.
    """
    for name, column in values.items():
        yield ~(np.abs(column) < LARGEST), "{} is not a usable number", (name,)
    for name in (*FIELDS[:4], "adjusted"):
        if name in values:
            yield (values[name] <= 0) & ~signed, "{} is not above zero", (name,)
    if "volume" in values:
        yield values["volume"] < 0, "{} is negative", ("volume",)
    if "high" in values:
        for name in ("low", "open", "close"):
            yield values["high"] < values[name] - ROUNDING * np.abs(values[name]), "{} is below {}", ("high", name)
        for name in ("open", "close"):
            yield values["low"] > values[name] + ROUNDING * np.abs(values[name]), "{} is above {}", ("low", name)


def in_order(bars: Bars, place: Callable[[int], str], publisher: Floats | None) -> tuple[Bars, list[str]]:
    """Sorts by time and merges equal rows, with a warning for each. One publisher's rows at one time must be equal."""
    if (np.diff(bars.time) > 0).all():
        return bars, []
    publisher = np.zeros(len(bars)) if publisher is None else publisher
    order: Ints = np.lexsort((publisher, bars.time))
    same = (np.diff(bars.time[order]) == 0) & (np.diff(publisher[order]) == 0)
    first, again = order[:-1][same], order[1:][same]
    # Downloads from different days adjust by different dividends, so `factor` must agree too.
    if (conflicts := np.any([column[first] != column[again] for column in bars.columns().values()], axis=0)).any():
        one, other = first[conflicts.argmax()], again[conflicts.argmax()]
        raise InputError(
            f"{place(one)} and {place(other)}: two different bars for {bars.symbol} at {iso(bars.time[one])}.\n"
            "Remove the wrong one. If they are different symbols add a symbol column, and if the clocks went back "
            "set data.timezone."
        )
    warnings = [*_sorting(bars), *[f"{bars.symbol}: merged {len(again):,} repeated rows."] * bool(len(again))]
    kept = np.delete(np.arange(len(bars)), again)
    return bars[kept[np.argsort(bars.time[kept], kind="stable")]], warnings


def events_in_order(parts: list[Bars], paths: list[str]) -> tuple[Bars, list[str]]:
    """Trades or books from several files. Equal events within a file are real; only overlaps are merged."""
    warnings, kept, repeats = [], list[Bars](), 0
    for part, path in sorted(zip(parts, paths, strict=True), key=lambda each: each[0].time.min()):
        warnings += _sorting(part)
        if (np.diff(part.time) < 0).any():
            part = part[::-1] if part.time[0] > part.time[-1] else part
            part = part[np.argsort(part.time, kind="stable")]
        if kept and part.time[0] <= kept[-1].time[-1]:
            kept = [Bars.joined(kept)]
            before = kept[0][int(np.searchsorted(kept[0].time, part.time[0])) :][: len(part)]
            pairs = zip(before.columns().values(), part[: len(before)].columns().values(), strict=True)
            if all(np.array_equal(old, new, equal_nan=True) for old, new in pairs):
                part, repeats = part[len(before) :], repeats + len(before)
            elif part.time[0] < kept[0].time[-1]:
                raise InputError(
                    f"{path} overlaps an earlier file of {part.symbol} from {iso(part.time[0])}, with other records.\n"
                    "Remove one of them."
                )
        kept += [part] * bool(len(part))
    return Bars.joined(kept), [*warnings, *[f"{kept[0].symbol}: merged {repeats:,} repeated rows."] * bool(repeats)]


def _sorting(bars: Bars) -> list[str]:
    backward = int((np.diff(bars.time) < 0).sum())
    return [f"{bars.symbol}: sorted by time; {backward:,} rows were earlier than the row before."] * bool(backward)
