"""From targets to orders: what is held after each bar, and when a position is resized to a new allocation."""

import numpy as np
import torch
from torch import Tensor

from foxhunt_lit.data.bars import Flags, Floats, Ints
from foxhunt_lit.market.scan import scan


def holdings_after(target: Floats, sells: Flags, buys: Flags, first: Ints) -> Floats:
    """A sale that would fill caps the holding at the target, and a purchase floors it. NaN sends no order.

    Each of `first` starts from flat.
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
        steps = torch.from_numpy(np.stack([low, high], -1))[None]
        before = scan(steps, steps.new_zeros(1, 1), _bound, lambda first, second: _bound(second[..., None, :], first))
        low = _bound(steps, before)[0].numpy()
    return low.repeat(np.diff(sent, append=len(matters)))


def _bound(bounds: Tensor, holding: Tensor) -> Tensor:
    return holding.clamp(*bounds.unbind(-1))


def resizes(lineup: Tensor, slot: Tensor, flat: Tensor, can_resize: Tensor) -> Tensor:
    """The entries at which an open position is brought to its new allocation: [..., entry].

    That is the first after each change of `lineup` at which it `can_resize`. One that has been `flat` since needs none.
    """
    change = lineup.long() + slot.long() * 2**32
    met = torch.where(flat | can_resize, change, -1).cummax(-1).values
    return ~flat & (met > met.roll(1, -1))
