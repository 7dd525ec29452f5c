"""Turns decisions into orders: what each would gain, what is held afterwards, and when a position is resized."""

from typing import NamedTuple

import numpy as np

from foxhunt_lit.data.bars import Flags, Floats, Ints, iso
from foxhunt_lit.errors import InputError
from foxhunt_lit.market.actions import AGGRESSIVE, MARKET
from foxhunt_lit.market.arrays import Array, library_of, running_max
from foxhunt_lit.market.panel import Panel
from foxhunt_lit.market.pricing import Fill
from foxhunt_lit.market.scan import scan
from foxhunt_lit.market.settlement import Orders


class Choices(NamedTuple):
    """One seed's decisions for each entry. `size` is a target, or a weight if `as_weights`. NaN sends no order."""

    seed: int
    size: Floats
    order: np.ndarray
    urgency: np.ndarray
    as_weights: bool = False


class OrderPlan(NamedTuple):
    """One seed's orders, priced and ready to be settled."""

    choices: Choices
    orders: Orders
    holding: Floats | None
    """The holding after each entry. It is None for weights, where it is not known before the account is settled."""
    resized: Flags


def plan_orders(panel: Panel, choices: Choices, keep_hours: bool) -> OrderPlan:
    """Works out everything about one seed's orders that does not depend on its equity."""
    choices = _closing(panel, choices, keep_hours)
    gains, resized = np.full((2, len(panel)), np.nan), np.zeros(len(panel), bool)
    if choices.as_weights:
        _gains(panel, choices, ~np.isnan(choices.size), gains)
        return OrderPlan(choices, Orders(_in_exposure_units(panel, choices.size), *gains), None, resized)

    # A market order in an ordinary bar is sure to fill, so it is priced only once it is known to change the holding.
    sent = ~np.isnan(choices.size)
    ordinary = panel.fill_model.fills_any_market_order[panel.row]
    sure = sent & (choices.order == MARKET) & ordinary
    _gains(panel, choices, sent & ~sure, gains)
    holding = holdings_after(choices.size, sure | ~np.isnan(gains[0]), sure | ~np.isnan(gains[1]), panel.first)
    held = panel.before(holding)
    if (panel.allocation_version != panel.before(panel.allocation_version))[held != 0].any():
        own_order = sent & (choices.size != held)
        free = ordinary & (~own_order | (choices.order == MARKET))
        resized = resizes(panel.allocation_version, panel.slot, held == 0, free)
        choices = _as_market_orders(choices, resized & ~own_order)
    _gains(panel, choices, resized | (sure & (holding != held)), gains)
    # An order trades only in its own direction, even if the position has drifted past its target.
    gains[0, (holding >= held) & ~resized] = gains[1, (holding <= held) & ~resized] = np.nan
    return OrderPlan(choices, Orders(holding * panel.allocation, *gains), holding, resized)


def _closing(panel: Panel, choices: Choices, keep_hours: bool) -> Choices:
    closing = (panel.fill_model.closing if keep_hours else panel.fill_model.outside)[panel.row]
    return (
        _as_market_orders(choices, closing)._replace(size=np.where(closing, 0.0, choices.size))
        if closing.any()
        else choices
    )


def _as_market_orders(choices: Choices, where: Flags) -> Choices:
    order, urgency = choices.order.copy(), choices.urgency.copy()
    order[where], urgency[where] = MARKET, AGGRESSIVE
    return choices._replace(order=order, urgency=urgency)


def fill_of(panel: Panel, choices: Choices, entries: slice | Ints, side: np.ndarray) -> Fill[np.ndarray]:
    return panel.fill_model.fill(panel.row[entries], side, choices.order[entries], choices.urgency[entries])


def _gains(panel: Panel, choices: Choices, needed: Flags, gains: Floats) -> None:
    """Writes into `gains` what a sale and a purchase would gain, at least for the entries marked `needed`."""
    for chunk in panel.chunks():
        if count := np.count_nonzero(needed[chunk]):
            own = chunk if 2 * count > len(needed[chunk]) else chunk.start + np.flatnonzero(needed[chunk])
            fill = fill_of(panel, choices, own, np.array([[-1], [1]]))
            gains[:, own] = np.where(fill.filled, fill.gain, np.nan)


def _in_exposure_units(panel: Panel, weight: Floats) -> Floats:
    """Converts weights to the fill model's units of exposure.

    In contract sizing, a weight asks for as many contracts as are worth that share of the equity.
    """
    if panel.fill_model.compounds:
        return weight
    worth = panel.fill_model.notional[panel.row - 1]
    if (worthless := np.flatnonzero((worth == 0) & (np.abs(weight) > 0))).size:
        symbol = panel.history.symbols[panel.symbols[panel.slot[worthless[0]]]].symbol
        time = panel.history.timeline[panel.history.moments[panel.row[worthless[0]] - 1]]
        raise InputError(f"{symbol} closes at zero at {iso(time)}, so no weight can be held in it.\nUse targets.")
    return weight / np.where(worth == 0, 1, worth)


def holdings_after(target: Floats, sells: Flags, buys: Flags, first: Ints) -> Floats:
    """The holding after each entry, given the targets and whether a sale or a purchase would fill there.

    A sale that would fill caps the holding at the target, and a purchase that would fill floors it there. A target of
    NaN sends no order. The entries in `first` start from flat.
    """
    matters = ~np.isnan(target) & (sells | buys)
    if (matters & sells & buys).all():
        return target.copy()
    matters[first] = True
    sent, target = np.flatnonzero(matters), target[matters]
    starts, known = np.searchsorted(sent, first), ~np.isnan(target)
    low, high = np.where(buys[matters] & known, target, -np.inf), np.where(sells[matters] & known, target, np.inf)
    low[starts] = high[starts] = np.clip(0, low[starts], high[starts])
    if (low != high).any():
        steps = np.stack([low, high], -1)[None]
        before = scan(steps, np.zeros((1, 1)), _bound, lambda first, second: _bound(second[..., None, :], first))
        low = _bound(steps, before)[0]
    return low.repeat(np.diff(sent, append=len(matters)))


def _bound(bounds: Floats, holding: Floats) -> Floats:
    return np.minimum(np.maximum(holding, bounds[..., 0]), bounds[..., 1])


def resizes(allocation_version: Array, slot: Array, flat: Array, can_resize: Array) -> Array:
    """Marks the entries at which an open position is resized to its new allocation: [..., entry].

    After each change of `allocation_version`, that is the first entry where `can_resize` is true. A position that has
    been `flat` since the change needs no resizing.
    """
    xp = library_of(slot)
    change = allocation_version + xp.asarray(slot, dtype=xp.int64) * 2**32
    met = running_max(xp.where(flat | can_resize, change, -1))
    return ~flat & (met > xp.roll(met, 1, -1))
