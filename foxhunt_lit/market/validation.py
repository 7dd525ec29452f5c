"""Validation returns on several symbols. Each member has one account, which is settled as in the ledger."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foxhunt_lit.data.bars import Ints
from foxhunt_lit.market.orders import resizes
from foxhunt_lit.market.panel import Panel
from foxhunt_lit.market.settlement import Orders, period_returns, settle_accounts
from foxhunt_lit.market.tensor_fills import TensorFills

# The GPU kernel holds all of an account's positions at once and visits every symbol at every moment, so it suits only
# panels that are neither too wide nor too sparse.
KERNEL_SYMBOLS, KERNEL_SPARSITY = 4096, 16


class PanelTensors(NamedTuple):
    """A panel as tensors, in the form that the settlement kernel reads."""

    entry: Tensor
    """The entry at each [moment, slot], or -1 where the symbol has no bar."""
    period: Tensor
    """The period of each moment, followed by -1."""
    growth: Tensor
    earns: Tensor
    joins: Tensor
    ends: Tensor
    """For each slot, the moment at which its series ends, or -1."""
    exit_earns: Tensor
    exit_cost: Tensor


SettleKernel = Callable[[tuple[Tensor, ...], PanelTensors, int, bool], Tensor]


class FoldAccounts:
    """The validation accounts of one fold's members.

    `bounds` holds each symbol's validation rows, [symbol, 2], and `length` is the length to which they are padded.
    """

    def __init__(self, fill_model: TensorFills, fold: int, bounds: Ints, length: int, members: Sequence[int]) -> None:
        self.panel = panel = Panel.of(fill_model.on_host, np.arange(len(bounds)), bounds, fold)
        symbol, device = panel.symbols[panel.slot], fill_model.prices.device
        columns = (
            symbol * length + panel.row - bounds[symbol, 0],
            panel.row,
            panel.allocation_version,
            panel.slot,
            panel.allocation,
        )
        self.place, self.row, self._allocation_version, self._slot, self._allocation = (
            torch.as_tensor(each, device=device) for each in columns
        )
        """`place` is where each entry lies among the padded rows of all the symbols."""
        self.members = torch.tensor(members, device=device)
        self._open = fill_model.fills_any_market_order[self.row]

    def resizes(self, held: Tensor, without_own_limit: Tensor) -> Tensor:
        return resizes(self._allocation_version, self._slot, held == 0, self._open & without_own_limit)

    @property
    def fits_a_kernel(self) -> bool:
        symbols = len(self.panel.symbols)
        return symbols <= KERNEL_SYMBOLS and len(self.panel.on_timeline) * symbols <= KERNEL_SPARSITY * len(self.panel)

    def returns(self, holding: Tensor, sell_gain: Tensor, buy_gain: Tensor, kernel: SettleKernel | None) -> Tensor:
        """The accounts' returns, from the kernel if one is given: [lane, entry] -> [lane, period]."""
        panel, orders = self.panel, (holding * self._allocation, sell_gain, buy_gain)
        if kernel is not None:
            return kernel(orders, self._tables, len(panel.period_starts), panel.fill_model.compounds)
        on_host = Orders(*(each.cpu().numpy() for each in orders))
        returns = settle_accounts(panel, on_host, panel.fill_model.compounds, positions=False).returns
        return holding.new_tensor(period_returns(panel, returns))

    @cached_property
    def _tables(self) -> PanelTensors:
        panel, growth, earns = self.panel, self.panel.fill_model.growth, self.panel.fill_model.earns
        entry, period = (
            np.full((len(panel.on_timeline), len(panel.symbols)), -1, np.int32),
            np.full(len(panel.on_timeline) + 1, -1),
        )
        entry[panel.moment, panel.slot], period[panel.moment] = np.arange(len(panel)), panel.period
        ends, exits = np.full(len(panel.symbols), -1), np.zeros((2, len(panel.symbols)))
        ends[panel.slot[panel.ends]] = panel.moment[panel.ends]
        exits[:, panel.slot[panel.ends]] = panel.fill_model.delisting(panel.row[panel.ends])
        arrays = (entry, period, growth[panel.row], earns[panel.row], panel.joins, ends, *exits)
        return PanelTensors._make(torch.as_tensor(each, device=self.row.device) for each in arrays)
