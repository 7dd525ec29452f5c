"""What was read, and what in it looks wrong."""

from typing import Any

import numpy as np

from foxhunt_lit.data.bars import Bars, History, bars_per_year, iso


def overview(history: History) -> dict[str, Any]:
    """What `foxhunt inspect --json` prints."""
    return {
        "symbols": {bars.symbol: _facts(bars) for bars in history.symbols},
        "warnings": [*history.warnings, *(doubt for bars in history.symbols for doubt in _doubts(bars))],
    }


def _facts(bars: Bars) -> dict[str, Any]:
    return {
        "rows": len(bars),
        "first_ts": iso(bars.time[0]),
        "last_ts": iso(bars.time[-1]),
        "first_close": float(bars.close[0]),
        "last_close": float(bars.close[-1]),
        "volume_sum": float(bars.volume.sum()),
        "bars_per_year": bars_per_year(bars.time),
    }


def _doubts(bars: Bars) -> list[str]:
    doubts = []
    if bars.volume.any() and (idle := int((bars.volume == 0).sum())):
        doubts.append(f"{bars.symbol}: {idle:,} bars have zero volume, and nothing fills in them.")
    if (jumps := np.flatnonzero(np.abs(np.diff(np.log(bars.close))) > np.log(1.8)) + 1).size:
        row = jumps[0]
        doubts.append(
            f"{bars.symbol}: the close jumps from {bars.close[row - 1]:g} to {bars.close[row]:g} at "
            f"{iso(bars.time[row])} ({jumps.size:,} such bars). A split or a bad price would count as a real move."
        )
    return doubts
