"""Rules that know nothing, but are good at seeming to. Each gives a target at every close: [symbol, day]."""

from collections.abc import Callable

import numpy as np
import pandas

from foxhunt_lit.data.bars import Floats

Rule = Callable[[Floats], Floats]


def _ago(close: Floats, days: int) -> Floats:
    return close[:, (np.arange(close.shape[1]) - days).clip(min=0)]


def dip_buyer(close: Floats) -> Floats:
    """A quarter, and a quarter more for each 10% of drawdown."""
    return 0.25 + 0.25 * np.floor(10 * (1 - close / np.maximum.accumulate(close, 1)))


def trend(close: Floats, days: int = 120) -> Floats:
    return np.sign(close - _ago(close, days))


def reversal(close: Floats) -> Floats:
    """Long after a fall, and flat after a rise."""
    return np.where(close < _ago(close, 1), 1.0, 0.0)


def grid(close: Floats) -> Floats:
    """A tenth more for each 2% below the first price, and a tenth less for each 2% above it."""
    return (0.5 - 0.1 * np.round(np.log(close / close[:, :1]) / 0.02)).clip(-1, 2)


def doubling_down(close: Floats) -> Floats:
    """Doubles at each 1% fall, up to 64 times, and starts again at 0.5% above its mean price."""
    size, mean, last, targets = np.ones(len(close)), close[:, 0], close[:, 0], np.empty(close.shape)
    for day, price in enumerate(close.T):
        won, adds = price > 1.005 * mean, (price < 0.99 * last) & (size < 64)
        mean, last = np.where(won, price, np.where(adds, (mean + price) / 2, mean)), np.where(won | adds, price, last)
        targets[:, day] = size = np.where(won, 1, size * (1 + adds))
    return targets / 64


def late_entry(close: Floats) -> Floats:
    """Flat, and then long in four days of five."""
    day = np.arange(close.shape[1])
    return np.broadcast_to(1.0 * (day > len(day) / 2) * (day % 5 > 0), close.shape)


def volatility_timing(close: Floats) -> Floats:
    variance = pandas.DataFrame(np.log(close / _ago(close, 1)).T ** 2).ewm(span=20).mean().to_numpy().T
    return (0.006 / np.sqrt(variance + 1e-6)).clip(max=1).round(1)


def quit_while_ahead(close: Floats) -> Floats:
    """Follows the last day's move until that has made 40% in a symbol, and then leaves that symbol alone."""
    target = trend(close, 1)
    made = (_ago(target, 1) * (close / _ago(close, 1) - 1)).cumsum(1)
    return target * (np.maximum.accumulate(made, 1) < 0.4)


def yearly_dips(close: Floats) -> Floats:
    """Once a year, goes long of what fell in the last one, and flat in the rest."""
    return np.where(close <= _ago(close, 250), 1.0, 0.0)[:, np.arange(close.shape[1]) // 250 * 250]


RULES: dict[str, Rule] = {
    rule.__name__.replace("_", " "): rule
    for rule in (
        dip_buyer,
        trend,
        reversal,
        grid,
        doubling_down,
        late_entry,
        volatility_timing,
        quit_while_ahead,
        yearly_dips,
    )
}


def many_tries(close: Floats) -> list[Floats]:
    """Eight long-only trend rules, in four pairs of near-copies."""
    return [trend(close, days).clip(min=0) for days in (3, 4, 15, 16, 60, 62, 200, 205)]
