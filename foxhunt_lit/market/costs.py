"""The market's settings, and the costs that they come to for each symbol."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from foxhunt_lit.data.bars import Bars, History
from foxhunt_lit.errors import InputError
from foxhunt_lit.market.grid import EARLIEST_BARS, find_tick
from foxhunt_lit.settings import Name, NonNegative, Number, Settings, suggest

Cost = Annotated[NonNegative, Field(lt=5000)]
Rebatable = Annotated[Number, Field(gt=-5000, lt=5000)]


def _distinct(targets: tuple[float, ...]) -> tuple[float, ...]:
    if not 2 <= len(set(targets)) == len(targets) <= 101:
        raise ValueError("list between 2 and 101 different exposures, such as [0,0.5,1]")
    return targets


class SymbolCosts(Settings):
    """One symbol's departures from the market's costs."""

    fee_bps: Cost | None = None
    maker_fee_bps: Rebatable | None = None
    half_spread_bps: Cost | None = None
    slippage_bps: Cost | None = None
    tick_size: NonNegative | None = None


class Market(Settings):
    """Costs in basis points of the value traded, and the exposures that a model may choose.

    Unless `half_spread_bps` is set, it is `assumed_half_spread_bps` or half a tick, whichever is more.
    Unless `tick_size` is set, it is the grid that each symbol's earliest prices lie on; 0 means no grid.
    """

    fee_bps: Cost = 1.0
    maker_fee_bps: Rebatable = 1.0
    half_spread_bps: Cost | None = None
    assumed_half_spread_bps: Cost = 0.5
    slippage_bps: Cost = 0.5
    tick_size: NonNegative | None = None
    targets: Annotated[tuple[Number, ...], AfterValidator(_distinct)] = (-1.0, -0.5, 0.0, 0.5, 1.0)
    symbols: dict[Name, SymbolCosts] = {}

    @property
    def holdings(self) -> tuple[float, ...]:
        """Every account starts flat, so flat is a holding even where it is not a target."""
        return self.targets if 0 in self.targets else (*self.targets, 0.0)

    def costs(self, history: History) -> list["Costs"]:
        known = [bars.symbol for bars in history.symbols]
        for symbol in self.symbols:
            if symbol not in known:
                raise InputError(f"market.symbols names {symbol}, which is not in the data.\n{suggest(symbol, known)}")
        return [self._costs(bars) for bars in history.symbols]

    def _costs(self, bars: Bars) -> "Costs":
        own = self.model_copy(update=self.symbols.get(bars.symbol, SymbolCosts()).model_dump(exclude_none=True))
        tick = find_tick(bars) if own.tick_size is None else own.tick_size
        if own.tick_size and own.tick_size > bars.close[:EARLIEST_BARS].min():
            raise InputError(f"market.tick_size={tick:g} is above the price of {bars.symbol}.\nGive it in price units.")
        return Costs(
            symbol=bars.symbol,
            fee_bps=own.fee_bps,
            maker_fee_bps=own.maker_fee_bps,
            half_spread_bps=own.assumed_half_spread_bps if own.half_spread_bps is None else own.half_spread_bps,
            spread_assumed=own.half_spread_bps is None,
            slippage_bps=own.slippage_bps,
            tick_size=tick,
            half_tick_bps=float(0.5e4 * tick / np.median(bars.close)),
        )


@dataclass(frozen=True)
class Costs:
    """The costs in force for a symbol. `half_tick_bps` is at its median price, and only for showing."""

    symbol: str
    fee_bps: float
    maker_fee_bps: float
    half_spread_bps: float
    spread_assumed: bool
    slippage_bps: float
    tick_size: float
    half_tick_bps: float

    @property
    def warnings(self) -> list[str]:
        if self.spread_assumed or self.half_spread_bps >= self.half_tick_bps:
            return []
        return [
            f"{self.symbol}: a half spread of {self.half_spread_bps:g} bp is under half a tick "
            f"({self.half_tick_bps:.3g} bp). Profit may be the bid-ask bounce, which nobody can collect."
        ]
