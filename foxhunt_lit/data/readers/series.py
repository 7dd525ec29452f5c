"""From one symbol's records to the bars that training uses."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foxhunt_lit.data.bars import Bars, Floats
from foxhunt_lit.data.book import two_sided
from foxhunt_lit.data.futures import CONTINUOUS, spliced
from foxhunt_lit.data.overview import facts
from foxhunt_lit.data.readers import databento
from foxhunt_lit.data.readers.corporate_actions import ACTIONS, Jumps, factor_of, scaled, weigh_jumps
from foxhunt_lit.data.readers.funding import charged_once
from foxhunt_lit.data.readers.options import ReadOptions
from foxhunt_lit.data.readers.records import HIDDEN, INSTRUMENT, PUBLISHER, ReadLog, SymbolRecords
from foxhunt_lit.data.readers.rows import UNUSED, events_in_order, in_order
from foxhunt_lit.data.resample import merged, resample
from foxhunt_lit.errors import InputError

USUAL_SIZE = {"trades": "1min", "book": "1s"}


@dataclass(frozen=True)
class Series:
    bars: Bars
    own: dict[str, Any]
    """The facts that `inspect` shows about the records as the file has them."""


def make_series(batches: list[SymbolRecords], options: ReadOptions, log: ReadLog) -> Series:
    """Joins one symbol's records, and makes trades and books into bars. Rolling and resampling of bars come later."""
    kind, records = batches[0].kind, _joined(batches, log)
    own = facts(records)
    bars = _of_one_publisher(records, kind, log)
    if kind == "book":
        own["volume_sum"] = own["volume_sum"] if any("volume" in each for each in log.readings) else None
        bars = two_sided(bars, log.notices)
    extra = dict(bars.extra)
    publisher, instrument = extra.pop(PUBLISHER, None), extra.pop(INSTRUMENT, None)
    bars = charged_once(bars.replaced(extra=extra), options.funding_interval) if len(bars) else bars
    if instrument is not None and options.roll and len(bars):
        # Columns such as these describe a share, or a series that has been adjusted already.
        described = bars.factor is not None or bool(options.columns.keys() & {"contract", *ACTIONS})
        bars = _without_rolls(bars, instrument, publisher, batches[0].named_by_file and not described, log)
    if kind != "bars" and len(bars):
        size = options.resample or USUAL_SIZE[kind]
        log.readings.append(f"{kind} made into bars of {size} (data.resample)")
        bars = resample(bars, size, from_events=True)
    if options.resample and len(bars):
        own = facts(bars if kind != "bars" else resample(bars, options.resample))
    hidden = {name: values for name, values in bars.extra.items() if name.startswith(HIDDEN)}
    bars = bars.replaced(extra={name: values for name, values in bars.extra.items() if name not in hidden})
    if kind == "bars" and bars.roll is None:
        bars = _with_actions(bars, hidden, options, log)
    if (contract := hidden.get(f"{HIDDEN}contract")) is not None and bars.roll is None:
        bars = replace(bars, roll=1.0 * (np.diff(contract, prepend=contract[:1]) != 0))
    return Series(bars, own)


def _joined(batches: list[SymbolRecords], log: ReadLog) -> Bars:
    first, parts = batches[0], [batch.bars for batch in batches]
    for batch in batches:
        shapes = [
            {
                name: each.shape[1:]
                for name, each in own.bars.columns().items()
                if not name.startswith(f"extra/{HIDDEN}")
            }
            for own in (first, batch)
        ]
        if (batch.kind, batch.bars.prices) != (first.kind, first.bars.prices) or shapes[0] != shapes[1]:
            raise InputError(
                f"{first.path} and {batch.path} hold different kinds of records for {first.bars.symbol}, such as "
                "bars and trades, or prices with and without an adjusted close.\nPoint data.path at one kind."
            )
    shared = [name for name in parts[0].extra if all(name in part.extra for part in parts)]
    parts = [part.replaced(extra={name: part.extra[name] for name in shared}) for part in parts]
    if first.kind != "bars":
        records, repairs = events_in_order(
            parts, [str(batch.path) for batch in batches], [batch.received for batch in batches]
        )
    else:
        ends, records = np.cumsum([len(part) for part in parts]), Bars.joined(parts)

        def place(row: int) -> str:
            batch = batches[index := int(np.searchsorted(ends, row, side="right"))]
            return f"{batch.path}, {batch.unit} {batch.lines[row - ends[index]]}"

        records, repairs = in_order(records, place, records.extra.get(PUBLISHER))
    log.notices.extend(repairs)
    return records


def _of_one_publisher(records: Bars, kind: str, log: ReadLog) -> Bars:
    """Merges the bars of several publishers. Their trades need no merging, and their books cannot be merged."""
    if (publisher := records.extra.get(PUBLISHER)) is None or not np.ptp(publisher) > 0:
        return records
    ids, busiest = np.unique(publisher).astype(int).tolist(), databento.main_publisher(publisher)
    if kind == "book":
        raise InputError(
            f"{records.symbol} has books from the publishers {ids}.\nChoose one: data.publisher={busiest} keeps "
            f"{np.count_nonzero(publisher == busiest):,} of {len(records):,}."
        )
    if (instrument := records.extra.get(INSTRUMENT)) is not None:
        records = replace(records, extra={**records.extra, INSTRUMENT: databento.contracts_of(instrument, publisher)})
    if kind == "trades":
        return records
    bars = _consolidated(records)
    text = (
        f"{bars.symbol}: merged {len(records):,} bars from the publishers {ids} into {len(bars):,}, with the open and "
        f"close of the busiest. data.publisher={busiest} takes one."
    )
    log.warn("symbols were merged from several publishers", bars.symbol, text)
    return bars


def _without_rolls(bars: Bars, instrument: Floats, publisher: Floats | None, unnamed: bool, log: ReadLog) -> Bars:
    """Splices a continuous contract wherever its instrument ID changes. A series with no symbol may be one."""
    if not (unnamed or CONTINUOUS.fullmatch(bars.symbol)) or np.isnan(instrument).any():
        return bars
    if unnamed and databento.reassigned_daily(bars, instrument, publisher):
        text = (
            f"{bars.symbol}: instrument_id changes on many days, as a share's does, so no change is taken as a roll. "
            "If this is a continuous contract, save it with its symbol, such as ES.v.0."
        )
        log.warn("symbols change their instrument_id too often for rolls", bars.symbol, text)
        return bars
    return spliced(bars, instrument, log.notices)


def _consolidated(bars: Bars) -> Bars:
    """Merges the bars of several venues into one for each time, with the open and close of the busiest venue."""
    bars = bars[np.lexsort((bars.volume, bars.time))]
    first = np.flatnonzero(np.r_[True, np.diff(bars.time) > 0])
    return replace(merged(bars, first), open=bars.open[np.r_[first[1:], len(bars)] - 1])


def _with_actions(quoted: Bars, hidden: dict[str, Floats], options: ReadOptions, log: ReadLog) -> Bars:
    """Adjusts bars by the dividends, splits and factors that the user named, or else to the adjusted close."""
    named = {role: hidden[HIDDEN + role] for role in ACTIONS if HIDDEN + role in hidden}
    bars = scaled(quoted, factor_of(named, quoted.close)) if named else _adjusted(quoted, options.adjust, log)
    columns = {str(role): name for role, name in options.columns.items()}
    for role, values in named.items():
        log.jumps.append(
            Jumps(bars.symbol, role, columns[role], True, *weigh_jumps(quoted, role, values, quoted.close))
        )
    for key in (key for key in hidden if key.startswith(UNUSED)):
        role, _, name = key.removeprefix(UNUSED).partition(" ")
        log.jumps.append(Jumps(bars.symbol, role, name, False, *weigh_jumps(bars, role, hidden[key], quoted.close)))
    return bars


def _adjusted(bars: Bars, adjust: bool, log: ReadLog) -> Bars:
    if bars.factor is None or (bars.factor == 1).all():
        return replace(bars, factor=None)
    if not adjust:
        text = f"{bars.symbol}: the adjusted close is not used, so splits and dividends count as moves."
        log.warn("symbols have an adjusted close that is not used", bars.symbol, text)
        return replace(bars, factor=None)
    changed = np.count_nonzero(bars.factor != 1)
    text = f"{bars.symbol}: scaled {changed:,} bars to the adjusted close. data.adjust=false leaves them."
    log.warn("symbols were scaled to the adjusted close", bars.symbol, text)
    return scaled(bars, bars.factor)
