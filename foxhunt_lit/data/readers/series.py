"""From one symbol's records to the bars that training uses."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foxhunt_lit.data.bars import FIELDS, Bars
from foxhunt_lit.data.book import two_sided
from foxhunt_lit.data.futures import CONTINUOUS, spliced
from foxhunt_lit.data.overview import facts
from foxhunt_lit.data.readers.options import ReadOptions
from foxhunt_lit.data.readers.records import INSTRUMENT, PUBLISHER, Notes, Piece
from foxhunt_lit.data.readers.rows import events_in_order, in_order
from foxhunt_lit.data.resample import merged, resample
from foxhunt_lit.errors import InputError

USUAL_SIZE = {"trades": "1min", "book": "1s"}


@dataclass(frozen=True)
class Series:
    bars: Bars
    own: dict[str, Any]
    """What `inspect` says of the records as the file has them."""


def make_series(pieces: list[Piece], options: ReadOptions, notes: Notes) -> Series:
    """Contracts are not yet rolled. Trades and books are made into bars, but bars are not yet resampled."""
    kind, records = pieces[0].kind, _joined(pieces, notes)
    own = facts(records)
    extra = dict(records.extra)
    publisher, instrument = extra.pop(PUBLISHER, None), extra.pop(INSTRUMENT, None)
    bars = replace(records, extra=extra)
    publishers = [] if publisher is None or not np.ptp(publisher) else np.unique(publisher).astype(int).tolist()
    if kind == "book" and publishers:
        raise InputError(f"{bars.symbol} has books from the publishers {publishers}.\nSet data.publisher=N.")
    if kind == "bars" and publishers:
        bars = _consolidated(bars)
        notes.warnings.append(
            f"{bars.symbol}: merged {len(records):,} bars from the publishers {publishers} into {len(bars):,}, with "
            "the open and close of the busiest. data.publisher=N takes one."
        )
    elif instrument is not None and options.roll and CONTINUOUS.fullmatch(bars.symbol):
        bars = spliced(bars, instrument, notes.warnings)
    if kind == "book":
        own["volume_sum"] = own["volume_sum"] if any("volume" in each for each in notes.readings) else None
        bars = two_sided(bars, notes.warnings)
    if kind != "bars" and len(bars):
        size = options.resample or USUAL_SIZE[kind]
        notes.readings.append(f"{kind} made into bars of {size} (data.resample)")
        bars = resample(bars, size, from_events=True)
    if options.resample and len(bars):
        own = facts(bars if kind != "bars" else resample(bars, options.resample))
    return Series(_adjusted(bars, options.adjust, notes) if kind == "bars" and bars.roll is None else bars, own)


def _joined(pieces: list[Piece], notes: Notes) -> Bars:
    first, parts = pieces[0], [piece.bars for piece in pieces]
    for piece in pieces:
        shapes = [
            {
                name: each.shape[1:]
                for name, each in own.bars.columns().items()
                if name not in (f"extra/{PUBLISHER}", f"extra/{INSTRUMENT}")
            }
            for own in (first, piece)
        ]
        if piece.kind != first.kind or shapes[0] != shapes[1]:
            raise InputError(
                f"{first.path} and {piece.path} hold different kinds of records for {first.bars.symbol}, such as "
                "bars and trades, or prices with and without an adjusted close.\nPoint data.path at one kind."
            )
    shared = [name for name in parts[0].extra if all(name in part.extra for part in parts)]
    parts = [replace(part, extra={name: part.extra[name] for name in shared}) for part in parts]
    if first.kind != "bars":
        records, repairs = events_in_order(parts, [str(piece.path) for piece in pieces])
    else:
        ends, records = np.cumsum([len(part) for part in parts]), Bars.joined(parts)

        def place(row: int) -> str:
            piece = pieces[index := int(np.searchsorted(ends, row, side="right"))]
            return f"{piece.path}, {piece.unit} {piece.lines[row - ends[index]]}"

        records, repairs = in_order(records, place, records.extra.get(PUBLISHER))
    notes.warnings.extend(repairs)
    return records


def _consolidated(bars: Bars) -> Bars:
    """One bar for each time, from several venues'."""
    bars = bars[np.lexsort((bars.volume, bars.time))]
    first = np.flatnonzero(np.r_[True, np.diff(bars.time) > 0])
    return replace(merged(bars, first), open=bars.open[np.r_[first[1:], len(bars)] - 1])


def _adjusted(bars: Bars, adjust: bool, notes: Notes) -> Bars:
    if bars.factor is None or (bars.factor == 1).all():
        return replace(bars, factor=None)
    if not adjust:
        notes.warnings.append(f"{bars.symbol}: the adjusted close is not used, so splits and dividends count as moves.")
        return replace(bars, factor=None)
    changed = np.count_nonzero(bars.factor != 1)
    notes.warnings.append(
        f"{bars.symbol}: scaled {changed:,} bars to the adjusted close. data.adjust=false leaves them."
    )
    prices = {name: getattr(bars, name) * bars.factor for name in FIELDS[:4]}
    return replace(bars, **prices, volume=bars.volume / bars.factor)
