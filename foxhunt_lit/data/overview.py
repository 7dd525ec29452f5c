"""What was read, and what in it looks wrong."""

from typing import Any

import numpy as np

from foxhunt_lit.data.bars import DAY, SECOND, Bars, History, bars_per_year, iso

# The smallest usual split is three for two.
SPLIT, CRASH = 1.4, 1.8
HOLE_DAYS, HOLE_BARS = 7, 20


def overview(history: History) -> dict[str, Any]:
    """The bars that training uses."""
    return {
        "symbols": {bars.symbol: facts(bars) | _gaps(bars) for bars in history.symbols},
        "warnings": [*history.warnings, *(doubt for bars in history.symbols for doubt in _doubts(bars))],
    }


def facts(bars: Bars) -> dict[str, Any]:
    first, last = (float(close) if np.isfinite(close) else None for close in bars.close[[0, -1]])
    return {
        "rows": len(bars),
        "first_ts": iso(bars.time[0]),
        "last_ts": iso(bars.time[-1]),
        "first_close": first,
        "last_close": last,
        "volume_sum": float(bars.volume.sum()),
        "bars_per_year": bars_per_year(bars.time),
    }


def _gaps(bars: Bars) -> dict[str, Any]:
    """Nights and weekends count. Nothing is filled in."""
    steps = np.diff(bars.time)
    return {
        "gaps": int((steps > 1.5 * bars.usual_gap).sum()),
        "longest_gap_seconds": int(steps.max(initial=0)) / SECOND,
    }


def _doubts(bars: Bars) -> list[str]:
    doubts = []
    if bars.volume.any() and (idle := int((bars.volume == 0).sum())):
        doubts.append(f"{bars.symbol}: {idle:,} bars have zero volume, and nothing fills in them.")
    steps = np.diff(bars.time)
    if (holes := steps > max(HOLE_DAYS * DAY, HOLE_BARS * bars.usual_gap)).any():
        doubts.append(
            f"{bars.symbol}: no bars for {steps.max() / DAY:,.0f} days after {iso(bars.time[steps.argmax()])} "
            f"({holes.sum():,} such gaps). A position is held across it."
        )
    if not bars.signed and (jumps := _jumps(bars)).size:
        row = jumps[0]
        doubts.append(
            f"{bars.symbol}: the close jumps from {bars.close[row - 1]:g} to {bars.close[row]:g} at "
            f"{iso(bars.time[row])} ({jumps.size:,} such bars). A split or a bad price would count as a real move."
        )
    return doubts


def _jumps(bars: Bars) -> np.ndarray:
    """A split happens between bars, so a smaller jump counts there."""
    between, whole = (np.abs(np.log(prices[1:] / bars.close[:-1])) for prices in (bars.open, bars.close))
    return np.flatnonzero((np.minimum(between, whole) > np.log(SPLIT)) | (whole > np.log(CRASH))) + 1
