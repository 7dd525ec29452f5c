"""Members' validation returns on several symbols, each from one account that is settled as the ledger's is."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from foxhunt_lit.data.bars import Ints
from foxhunt_lit.market.fills import Tape
from foxhunt_lit.market.orders import resizes
from foxhunt_lit.market.panel import Panel
from foxhunt_lit.market.settlement import Orders, period_returns, settle_accounts


class FoldAccounts:
    """The accounts of one fold's members. `bounds` is its validation rows, [symbol, 2], and `length` their padding."""

    def __init__(self, tape: Tape, fold: int, bounds: Ints, length: int, members: Sequence[int]) -> None:
        self.panel = panel = Panel.of(tape, np.arange(len(bounds)), bounds, fold)
        symbol, device = panel.symbols[panel.slot], tape.prices.device
        columns = (
            symbol * length + panel.row - bounds[symbol, 0],
            panel.row,
            panel.lineup,
            panel.slot,
            panel.allocation,
        )
        self.place, self.row, self._lineup, self._slot, self._allocation = (
            torch.as_tensor(each, device=device) for each in columns
        )
        """`place` is where each entry lies among the padded rows of all the symbols."""
        self.members = torch.tensor(members, device=device)
        self._open = tape.fills_any_market_order[self.row]

    def resizes(self, held: Tensor, without_own_limit: Tensor) -> Tensor:
        return resizes(self._lineup, self._slot, held == 0, self._open & without_own_limit)

    def returns(self, holding: Tensor, sell_gain: Tensor, buy_gain: Tensor) -> Tensor:
        """[lane, entry] -> [lane, period]."""
        orders = Orders(*(each.cpu().numpy() for each in (holding * self._allocation, sell_gain, buy_gain)))
        returns = settle_accounts(self.panel, orders, self.panel.tape.compounds, positions=False).returns
        return holding.new_tensor(period_returns(self.panel, returns))
