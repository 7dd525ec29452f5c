"""The market as an agent sees it with `model.units=volatility`, where a target is an amount of risk."""

from typing import Literal

import numpy as np
from torch import Tensor

from foxhunt_lit.data import rolling
from foxhunt_lit.data.bars import Floats, Ints
from foxhunt_lit.market.arrays import Array
from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.market.pricing import Fill
from foxhunt_lit.market.tensor_fills import TensorFills

Units = Literal["equity", "volatility"]

# A target of 1 runs at this yearly volatility. It is low enough that no plausible bar ruins an account.
YEARLY_VOLATILITY = 0.1
RECENT_BARS, FEWEST_MOVES = 60, 20
# Stale prices look riskless, so volatility counts as at least this share of the size of the symbol's earlier moves.
FLOOR = 0.25


def inverse_volatility(moves: Floats) -> Floats:
    """For each of one symbol's bars, 1 over the volatility known at the close before it, or 0 until one is known."""
    squares, count = np.square(moves), np.cumsum(moves != 0)
    variance = np.maximum(rolling.mean(squares, RECENT_BARS), FLOOR**2 * squares.cumsum() / count.clip(min=1))
    return rolling.lag(np.divide(1, np.sqrt(variance), out=np.zeros(len(moves)), where=count >= FEWEST_MOVES), 1)


def _scaled(fill: Fill[Array], size: Array) -> Fill[Array]:
    return fill._replace(gain=fill.gain * size, cost=fill.cost * size)


class _SizedOnHost(FillModel):
    """The same fills, with each bar's gains and costs multiplied by the `size` of a position of standard risk.

    As in contract sizing, an exposure stays at its target and does not drift with the price. A change of `size` from
    one bar to the next is not charged as a trade, since a sizer's no-trade buffer absorbs most of it.
    """

    def __init__(self, fills: FillModel, equal_weights: bool) -> None:
        vars(self).update(vars(fills))
        history, self._unsized = fills.history, fills
        inverse = np.concatenate([inverse_volatility(moves) for moves in np.split(fills.move, history.offsets[1:-1])])
        self.size = inverse * YEARLY_VOLATILITY / history.periods_per_year**0.5
        """The exposure that a target of 1 stands for, by row."""
        self.compounds, self.growth = False, np.ones_like(fills.growth)
        self.move, self.earns = fills.move * self.size, fills.earns * self.size[:, None]
        self.weights = np.ones_like(fills.weights) if equal_weights else fills.weights

    def fill(self, row: Ints, side: np.ndarray, order: np.ndarray, urgency: np.ndarray) -> Fill[np.ndarray]:
        return _scaled(self._unsized.fill(row, side, order, urgency), self.size[row])

    def delisting(self, rows: Ints) -> Floats:
        return self._unsized.delisting(rows) * self.size[rows]


class VolatilitySized(TensorFills):
    """`_SizedOnHost` as tensors. It shares with `fills` the tables that the size does not change."""

    def __init__(self, fills: TensorFills, equal_weights: bool) -> None:
        """`equal_weights` replaces the symbols' weights, for when those would scale by volatility a second time."""
        vars(self).update(vars(fills))
        self.on_host = sized = _SizedOnHost(fills.on_host, equal_weights)
        self._unsized, self.compounds = fills, sized.compounds
        self.size, self.growth, self.move, self.earns = map(
            self.tensor_of, (sized.size, sized.growth, sized.move, sized.earns)
        )

    def fill(self, row: Tensor, side: Tensor, order: Tensor, urgency: Tensor) -> Fill[Tensor]:
        return _scaled(self._unsized.fill(row, side, order, urgency), self.size[row])
