"""What kind of market each bar closed in. Nothing is fitted, and no later bar is used."""

import numpy as np

from foxhunt_lit.data import rolling
from foxhunt_lit.data.bars import Bars, Floats, Ints
from foxhunt_lit.data.changepoints import run_lengths
from foxhunt_lit.data.features import ratio, recent_volatility

REGIMES = ("trending", "ranging", "volatile")
TRENDING, RANGING, VOLATILE = range(3)
RECENT_BARS, USUAL_BARS = 30, 5000
VOLATILE_FROM = 1.2
HAZARD, LONGEST_RUN, RECENT_CHANGE = 1 / 250, 64, 20
# The detector would take one wild print for the only thing that had ever happened.
RETURN_LIMIT = 20.0


def regimes(bars: Bars) -> Ints:
    """Volatile if recent volatility is well above the usual. Otherwise trending, if the last 60 bars have moved
    further than a random walk usually does. Otherwise ranging."""
    returns, volatility = recent_volatility(bars)
    trending = np.abs(rolling.total(returns, 60)) > volatility * np.sqrt(60)
    recent, usual = _recent_and_usual(returns)
    return np.where(recent > VOLATILE_FROM * usual, VOLATILE, np.where(trending, TRENDING, RANGING))


def regime_features(bars: Bars) -> dict[str, Floats]:
    returns, label = recent_volatility(bars)[0], regimes(bars)
    recent, usual = _recent_and_usual(returns)
    summaries = np.stack([np.arange(LONGEST_RUN + 1) < RECENT_CHANGE, np.linspace(0, 1, LONGEST_RUN + 1)], 1)
    blocks = run_lengths(ratio(returns, usual).clip(-RETURN_LIMIT, RETURN_LIMIT), HAZARD, LONGEST_RUN)
    changed, run_length = np.concatenate([block @ summaries for block in blocks]).T
    return {
        **{f"regime/{name}": (label == index).astype(float) for index, name in enumerate(REGIMES)},
        "regime/volatility": ratio(recent - usual, recent + usual),
        "regime/changed": changed,
        "regime/run_length": run_length,
    }


def _recent_and_usual(returns: Floats) -> tuple[Floats, Floats]:
    recent = np.sqrt(rolling.mean(returns**2, RECENT_BARS))
    # A mean of roots, since wild spells would dominate a plain one.
    return recent, rolling.mean(np.sqrt(recent), USUAL_BARS) ** 2
