"""Dividends, splits and adjustment factors: applying those that are named, and noticing those that are not."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from foxhunt_lit.data.bars import FIELDS, Bars, Floats
from foxhunt_lit.notices import Notice

ACTIONS = ("dividend", "split", "factor")
# The log of the odds that prices jump by a column, from which that is said.
EVIDENCE = 2.0
LEAST_NOISE = 1e-4


@dataclass(frozen=True)
class Jumps:
    """How well one column explains one symbol's gaps between bars. `evidence` is a log likelihood ratio."""

    symbol: str
    role: str
    column: str
    applied: bool
    evidence: float


def steps_of(role: str, values: Floats, close: Floats) -> Floats:
    """What a holder's shares are multiplied by in each bar. A dividend buys more of them at that bar's close."""
    with np.errstate(all="ignore"):
        if role == "factor":
            steps = values / np.r_[values[0], values[:-1]]
        else:
            steps = values if role == "split" else 1 + values / close
    # Vendors write 0 where there is no split.
    return np.where(np.isfinite(steps) & (steps > 0), steps, 1.0)


def factor_of(actions: Mapping[str, Floats], close: Floats) -> Floats:
    """Dividends and splits scale the later prices, so that none changes a bar before it."""
    factor = np.ones(len(close))
    for role, values in actions.items():
        factor *= values if role == "factor" else steps_of(role, values, close).cumprod()
    return factor


def scaled(bars: Bars, factor: Floats) -> Bars:
    """Quoted bars on the scale of an adjusted series. Volume is scaled the other way."""
    prices = {name: getattr(bars, name) * factor for name in FIELDS[:4]}
    return replace(bars, **prices, volume=bars.volume / factor, factor=factor)


def weigh_jumps(bars: Bars, role: str, values: Floats, quoted_close: Floats) -> float:
    """How much likelier the gaps are if `bars` jump by the column than if they are adjusted for it already."""
    steps = np.log(steps_of(role, values, quoted_close))[1:]
    if not (events := np.abs(steps) > LEAST_NOISE).any() or bars.low.min() <= 0:
        return 0.0
    gaps = np.log(bars.open[1:] / bars.close[:-1])
    noise = max(float(np.square(gaps[~events]).mean()) if not events.all() else 0.0, LEAST_NOISE**2)
    return float((np.square(gaps[events]) - np.square(gaps[events] + steps[events])).sum() / (2 * noise))


def jump_notices(weighed: Iterable[Jumps]) -> list[Notice]:
    """A column is judged over all the symbols together, since one symbol's few dividends prove little."""
    columns: dict[tuple[str, str, bool], list[Jumps]] = {}
    for each in weighed:
        columns.setdefault((each.role, each.column, each.applied), []).append(each)
    notices = []
    for (role, column, applied), symbols in columns.items():
        if applied:
            sign, kind = -1, f"symbols may be adjusted twice for {column!r}"
            text = (
                f"the quoted prices do not jump by the column {column!r}, so applying it makes false moves. If they "
                f"are adjusted already, leave out data.columns.{role}."
            )
        else:
            sign, kind = 1, f"symbols jump by the column {column!r}"
            text = (
                f"the prices jump by the column {column!r}, which is not applied, so those jumps count as real moves. "
                f"Apply it with data.columns.{role}={column if column.isidentifier() else repr(column)}."
            )
        if sign * sum(each.evidence for each in symbols) > EVIDENCE:
            notices += [
                Notice(kind, each.symbol, f"{each.symbol}: {text}") for each in symbols if sign * each.evidence > 0
            ]
    return notices
