"""Trading plans, carried out and scored as tensors for many members at once.

A plan is a table with an action for each bar and each holding: [member, symbol, time, holding, part]. Prices do not
react to orders, so every fill can be worked out in advance, and a plan can be followed by a parallel scan.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from foxhunt_lit.data.bars import Ints
from foxhunt_lit.datamodule.walk_forward import WalkForward
from foxhunt_lit.market.accounting import net_returns
from foxhunt_lit.market.actions import AGGRESSIVE, MARKET, ORDERS, URGENCIES, Actions
from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.market.protocol import Member
from foxhunt_lit.market.scan import follow_table
from foxhunt_lit.market.settings import Market
from foxhunt_lit.market.tensor_fills import TensorFills
from foxhunt_lit.market.validation import FoldAccounts, SettleKernel
from foxhunt_lit.market.volatility_units import Units, VolatilitySized

# The rows that are worked on in one call. A CPU is fastest when they fit its cache, and a GPU when calls are few.
BATCH = {"cpu": 2**15, "cuda": 2**19}
ENTRIES_SCORED = 2**23


class PaddedRows:
    """A period's rows for each member and symbol, padded to one length."""

    def __init__(self, bounds: Ints, device: torch.device) -> None:
        self.length = int(np.diff(bounds).max())
        self.start, self.stop = torch.as_tensor(bounds, device=device).unbind(-1)

    def rows(self) -> tuple[Tensor, Tensor]:
        """The rows, and which of them are not padding: [member, symbol, time]."""
        rows = self.start[..., None] + torch.arange(self.length, device=self.start.device)
        # Padding must still be a row that has one before it, even for a symbol with no bars in the period.
        return torch.minimum(rows, self.stop[..., None] - 1).clamp(min=1), rows < self.stop[..., None]


class Simulator:
    """Follows each member's plan through its own fold's bars, with the market's fills and costs."""

    def __init__(
        self,
        data: WalkForward,
        market: Market,
        members: Sequence[Member],
        actions: Actions = "target",
        units: Units = "equity",
    ) -> None:
        device, folds = data.prices.device, [member.fold for member in members]
        self.members, self.targets = members, market.targets
        on_host = FillModel(data.history, market, data.prices.cpu().numpy(), data.rows["train"])
        self.fill_model = fills = TensorFills(on_host, data.prices)
        if units == "volatility":
            fills = VolatilitySized(fills, equal_weights=market.weights == "inverse_volatility")
        self.scored_fills = fills
        """What rewards and validation scores are worked out from. `fill_model` is always in shares of equity."""
        self.growth, self.earns, self.compounds = fills.growth, fills.earns, fills.compounds
        self.closing = fills.closing if fills.closing.any() else None
        self._validation_rows = data.rows["validation"]
        self.padded_rows = {name: PaddedRows(bounds[folds], device) for name, bounds in data.rows.items()}

        self.holdings, self.flat = data.prices.new_tensor(market.holdings), market.holdings.index(0)
        self.choices: Mapping[str, tuple[str, ...]] = {"target": tuple(f"{target:g}" for target in market.targets)}
        if actions == "all":
            self.choices = {**self.choices, "order": ORDERS, "urgency": URGENCIES}
        self.close_out = torch.tensor([self.flat, MARKET, AGGRESSIVE][: len(self.choices)], device=device)
        self.gains = self._tabulate_gains(actions)

        self.bars_per_year, periods = data.history.periods_per_year, data.history.periods
        spans = [data.folds[fold].validation for fold in folds]
        self.validation_bars = torch.tensor([periods[each[-1]] - periods[each[0]] + 1 for each in spans], device=device)
        self._has_one_symbol = len(data.history.symbols) == 1
        self.settle_kernel: SettleKernel | None = None
        """When it is set, the accounts of several symbols are settled on the GPU and not on the host."""

    @property
    def fits_the_settle_kernel(self) -> bool:
        return not self._has_one_symbol and all(each.fits_a_kernel for each in self.fold_accounts)

    @property
    def scores_in_a_graph(self) -> bool:
        """Whether `score` never waits for the host, and so can be captured."""
        return self._has_one_symbol or self.settle_kernel is not None

    def score(self, plan: Tensor) -> dict[str, Tensor]:
        """Each member trades its validation period from flat, in one account.

        Several plans may be laid end to end along the member axis, and their scores then are too.
        """
        plans, symbols = len(plan) // len(self.members), plan.shape[1]
        rows, real = (part.repeat(plans, 1, 1).flatten(0, 1) for part in self.padded_rows["validation"].rows())
        held, action = self.follow(plan.flatten(0, 1), rows, real)
        if symbols == 1:
            side, gain, holding = self._trade(rows, held, action)
            carried = (
                torch.where(real, self.growth[rows], 1.0),
                real * self.earns[rows, (self.holdings[held] > 0).long()],
            )
            net = net_returns(self.holdings[holding], side * real, gain, *carried, self.compounds)
        else:
            net = self._account_returns(held.view(len(plan), -1), action.reshape(len(plan), -1, action.shape[-1]))
        bars = self.validation_bars.repeat(plans)
        mean = net.sum(1) / bars
        deviation = ((net.square().sum(1) - bars * mean**2) / (bars - 1)).sqrt()
        return {
            # A member that never trades has no Sharpe ratio. It ranks above one that loses.
            "sharpe": torch.where(deviation > 0, mean / deviation * self.bars_per_year**0.5, 0.0),
            "total_return": net.log1p().sum(1).expm1(),
        }

    @cached_property
    def fold_accounts(self) -> list[FoldAccounts]:
        length, by_fold = self.padded_rows["validation"].length, dict[int, list[int]]()
        for index, member in enumerate(self.members):
            by_fold.setdefault(member.fold, []).append(index)
        return [
            FoldAccounts(self.scored_fills, fold, self._validation_rows[fold], length, own)
            for fold, own in by_fold.items()
        ]

    def _account_returns(self, held: Tensor, action: Tensor) -> Tensor:
        """From the holding before each padded row and the action then taken, to returns: [member, period]."""
        net = self.holdings.new_zeros(len(held), max(len(each.panel.period_starts) for each in self.fold_accounts))
        firsts = torch.arange(0, len(held), len(self.members), device=held.device)[:, None]
        for fold in self.fold_accounts:
            for lanes in (firsts + fold.members).flatten().split(max(ENTRIES_SCORED // len(fold.row), 1)):
                before, chosen = (each[lanes[:, None], fold.place] for each in (held, action))
                chosen = self._or_closing(fold.row, chosen)
                side, _, holding = self._trade(fold.row, before, chosen)
                # A position that is only resized is traded as one is closed, by an aggressive market order.
                sent = torch.where((chosen[..., :1] == before[..., None]), self.close_out, chosen)
                resized = fold.resizes(self.holdings[before], (sent[..., 1:2] == MARKET).all(-1))
                sell_gain, buy_gain = (
                    torch.where(resized | (side == own), self._gain(fold.row, own > 0, sent), torch.nan)
                    for own in (-1, 1)
                )
                returns = fold.returns(self.holdings[holding], sell_gain, buy_gain, self.settle_kernel)
                net[lanes, : returns.shape[1]] = returns
        return net

    def flat_where(self, idle: Tensor, plan: Tensor) -> Tensor:
        """The plan, except that the members marked `idle` close any position and stay flat."""
        return torch.where(idle[:, None, None, None, None], self.close_out.to(plan.dtype), plan)

    def t_statistic(self, sharpe: Tensor) -> Tensor:
        """How many standard errors above zero a validation Sharpe ratio is: [..., member]."""
        return sharpe * (self.validation_bars / self.bars_per_year).sqrt()

    def follow(self, plan: Tensor, rows: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """Carries out a plan from flat: the holding before each row, [lane, time], and the action then taken."""
        each_holding = torch.arange(len(self.holdings), device=rows.device)
        after = self._trade(rows[..., None], each_holding, plan.long())[2]
        held = follow_table(torch.where(real[..., None], after, each_holding), torch.full_like(rows[:, :1], self.flat))
        return held, plan.take_along_dim(held[..., None, None], 2)[:, :, 0].long()

    def _trade(self, row: Tensor, held: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The side that filled (0 for none), its gain, and the holding afterwards."""
        action = self._or_closing(row, action)
        target = action[..., 0]
        side = (self.holdings[target] - self.holdings[held]).sign()
        gain = self._gain(row, side > 0, action)
        filled = ~gain.isnan()
        return side * filled, gain.nan_to_num(), torch.where(filled, target, held)

    def _or_closing(self, row: Tensor, action: Tensor) -> Tensor:
        return action if self.closing is None else torch.where(self.closing[row][..., None], self.close_out, action)

    def _gain(self, row: Tensor, buys: Tensor | bool, action: Tensor) -> Tensor:
        style = action[..., 1] * len(URGENCIES) + action[..., 2] if len(self.choices) > 1 else 0
        return self.gains.take((2 * row + buys) * self.gains.shape[-1] + style)

    def _tabulate_gains(self, actions: Actions) -> Tensor:
        """Prices ignore the agent, so every fill is known in advance: [row, sell or buy, style], NaN for none."""
        every = [(order, urgency) for order in range(len(ORDERS)) for urgency in range(len(URGENCIES))]
        rows = torch.arange(len(self.growth), device=self.growth.device)
        order, urgency = rows.new_tensor(every if actions == "all" else [(MARKET, AGGRESSIVE)]).T
        side = rows.new_tensor([[-1], [1]])
        fills = (self.scored_fills.fill(chunk[:, None, None], side, order, urgency) for chunk in rows.split(2**16))
        return torch.cat([torch.where(fill.filled, fill.gain, torch.nan) for fill in fills])
