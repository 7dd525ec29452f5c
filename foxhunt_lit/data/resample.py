"""Bars of one size from bars of a smaller one."""

import numpy as np

from foxhunt_lit.data.bars import DAY, Bars
from foxhunt_lit.data.durations import nanoseconds
from foxhunt_lit.errors import InputError

FIRST_MONDAY = 4 * DAY


def resample(bars: Bars, duration: str) -> Bars:
    """Each new bar carries its start, counted from a Monday's midnight in UTC. Empty intervals make no bar."""
    size = nanoseconds(duration)
    if len(bars) > 1 and size < np.diff(bars.time).min():
        raise InputError(f"data.resample={duration} is shorter than the bars of {bars.symbol}.\nChoose a longer one.")
    starts = bars.time - (bars.time - FIRST_MONDAY) % size
    first = np.flatnonzero(np.r_[True, starts[1:] != starts[:-1]])
    last = np.r_[first[1:], len(bars)] - 1
    return Bars(
        symbol=bars.symbol,
        time=starts[first],
        open=bars.open[first],
        high=np.maximum.reduceat(bars.high, first),
        low=np.minimum.reduceat(bars.low, first),
        close=bars.close[last],
        volume=np.add.reduceat(bars.volume, first),
        extra={name: values[last] for name, values in bars.extra.items()},
    )
