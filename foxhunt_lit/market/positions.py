"""What accounts hold, bar after bar from flat: the part of a ledger in which each bar waits for the one before."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from foxhunt_lit.data.bars import Floats
from foxhunt_lit.market.accounting import settle
from foxhunt_lit.market.scan import scan

# A bar takes about 28 times as long on arrays as on floats, nearly however many accounts the arrays hold.
ENOUGH_FOR_ARRAYS = 28
BARS_AT_ONCE = 4096


class Steps(NamedTuple):
    """What settling takes from each of an account's bars."""

    holding: Floats
    side: Floats
    gain: Floats
    growth: Floats
    short_earns: Floats
    long_earns: Floats


def holdings_after(target: Floats, sells: np.ndarray, buys: np.ndarray) -> Floats:
    """A sale that would fill caps the holding at the target, and a purchase floors it. NaN sends no order."""
    sent = ~np.isnan(target)
    bounds = np.stack([np.where(buys & sent, target, -np.inf), np.where(sells & sent, target, np.inf)], -1)
    steps = torch.from_numpy(bounds)[None]
    before = scan(steps, steps.new_zeros(1, 1), _bound, lambda first, second: _bound(second[..., None, :], first))
    return _bound(steps, before)[0].numpy()


def _bound(bounds: Tensor, holding: Tensor) -> Tensor:
    return holding.clamp(*bounds.unbind(-1))


def exposures_before(accounts: Sequence[Steps], compounds: bool) -> list[Floats]:
    """The exposure that each account brings into each bar. The other accounts do not change it by a bit."""
    exposures = [np.zeros(len(steps.side)) for steps in accounts]
    by_length = defaultdict(list)
    for index, each in enumerate(exposures):
        by_length[len(each)].append(index)
    for length, alike in by_length.items():
        for group in [alike] if len(alike) >= ENOUGH_FOR_ARRAYS else [[index] for index in alike]:
            alone = len(group) == 1
            exposure: Any = 0.0 if alone else np.zeros(len(group))
            for start in range(0, length, BARS_AT_ONCE):
                part = slice(start, start + BARS_AT_ONCE)
                columns = np.stack([[column[part] for column in accounts[index]] for index in group], -1)
                bars = zip(*(columns[..., 0].tolist() if alone else columns), strict=True)
                *brought, exposure = _carry(exposure, bars, compounds)
                for index, own in zip(group, np.array(brought).reshape(-1, len(group)).T, strict=True):
                    exposures[index][part] = own
    return exposures


def _carry(exposure: Any, bars: Iterable[tuple[Any, ...]], compounds: bool) -> list[Any]:
    """The exposure before each bar and after the last, on one account's floats or on arrays of several accounts'."""
    exposures = [exposure]
    # Floats throughout, here and in `settle`: Python is slower where it has to mix them with integers.
    for holding, side, gain, growth, short_earns, long_earns in bars:
        earns = long_earns * (exposure > 0.0) + short_earns * (exposure <= 0.0)
        exposures.append(exposure := settle(exposure, holding, side, gain, growth, earns, compounds)[2])
    return exposures
