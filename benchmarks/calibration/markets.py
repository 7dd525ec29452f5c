"""Families of daily markets in which no timing can gain: each return is a constant drift and a random shock."""

from dataclasses import dataclass, replace

import numpy as np

from foxhunt_lit import Market
from foxhunt_lit.data.bars import DAY, Bars, Floats, History

DAYS, VOLATILITY, LIMIT, TICK = 1250, 0.012, 0.05, 0.25
KINDS = ("no drift", "drift by symbol", "common factor", "fat tails", "listings", "universe", "bounce", "price limits")
TIME = int(np.datetime64("2015-01-05", "ns").astype(np.int64)) + DAY * (np.arange(DAYS) + np.arange(DAYS) // 5 * 2)
FREE = Market(fee_bps=0, maker_fee_bps=0, half_spread_bps=0, slippage_bps=0, tick_size=0)


@dataclass(frozen=True)
class Sample:
    history: History
    market: Market
    close: Floats
    """[symbol, day]. Outside a symbol's own days it holds the nearest close."""
    days: list[slice]


def shocks(kind: str, symbols: int, random: np.random.Generator) -> Floats:
    """With a variance of about 1: [symbol, day]."""
    if kind == "common factor":
        return 0.7 * random.standard_normal(DAYS) + 0.7 * random.standard_normal((symbols, DAYS))
    if kind not in ("fat tails", "price limits"):
        return random.standard_normal((symbols, DAYS))
    # Student's t with 4 degrees of freedom, partly shared, and volatility that clusters and rises after falls.
    noise, variance = 0.5 * random.standard_t(4, DAYS) + 0.5 * random.standard_t(4, (symbols, DAYS)), np.ones(symbols)
    for day in range(DAYS):
        noise[:, day], variance = (
            noise[:, day] * variance**0.5,
            0.02 + variance * (0.92 + 0.12 * noise[:, day].clip(-6, 0) ** 2),
        )
    return noise


def sample(kind: str, symbols: int, random: np.random.Generator, noise: Floats | None = None) -> Sample:
    """All but the first kind rise, at a Sharpe ratio of about 0.8 a symbol. Only a bounce costs to trade."""
    noise = shocks(kind, symbols, random) if noise is None else noise
    drift = (
        0.0 if kind == "no drift" else 0.05 + 0.05 * random.standard_normal((symbols, 1)) * (kind != "common factor")
    )
    close = 100 * np.cumprod(1 + (VOLATILITY * (1 + (kind == "price limits")) * (noise + drift)).clip(min=-0.9), 1)
    open_, days, market = np.c_[close[:, 0], close[:, :-1]], [slice(0, DAYS)] * symbols, FREE
    if kind == "bounce":
        open_, close = (
            TICK * (np.floor(each / TICK) + 1 + random.integers(0, 2, each.shape)) for each in (open_, close)
        )
        market = FREE.model_copy(update={"half_spread_bps": None, "assumed_half_spread_bps": 0, "tick_size": TICK})
    if kind == "price limits":
        open_, close = _within_limits(open_, close)
    if kind == "listings":
        days = [_life(own, random) if index else slice(0, DAYS) for index, own in enumerate(close)]
        close = np.array(
            [own[np.arange(DAYS).clip(life.start, life.stop - 1)] for own, life in zip(close, days, strict=True)]
        )
    prices = zip(open_, np.maximum(open_, close), np.minimum(open_, close), close, strict=True)
    whole = [Bars("", TIME, o, h, low, c, np.ones(DAYS)) for o, h, low, c in prices]
    if kind == "universe":
        # A symbol leaves for good once it is up by 60%, and the column stops before the prices do.
        members = (np.maximum.accumulate(close, 1) < 160) & (np.arange(DAYS) < 0.8 * DAYS)
        whole = [replace(own, universe=member) for own, member in zip(whole, members, strict=True)]
    bars = tuple(
        replace(own[life], symbol=f"S{index}") for index, (own, life) in enumerate(zip(whole, days, strict=True))
    )
    return Sample(History(bars), market, close, days)


def _within_limits(open_: Floats, close: Floats) -> tuple[Floats, Floats]:
    """Prices follow the true ones as far as the day's limit allows, so a large move leaves locked bars behind it."""
    open_, close = open_.copy(), close.copy()
    for day in range(1, DAYS):
        limits = close[:, day - 1] * (1 - LIMIT), close[:, day - 1] * (1 + LIMIT)
        open_[:, day], close[:, day] = open_[:, day].clip(*limits), close[:, day].clip(*limits)
    return open_, close


def _life(close: Floats, random: np.random.Generator) -> slice:
    """Half of the symbols list late. A third end at random, and any ends once it has lost 30%."""
    first = int(random.integers(DAYS // 2) * (random.random() < 0.5))
    stop = int(random.integers(first + 100, DAYS)) if random.random() < 1 / 3 else DAYS
    fallen = np.flatnonzero(close[first + 30 :] < 0.7 * close[first])
    return slice(first, min(stop, first + 31 + int(fallen[0])) if fallen.size else stop)
