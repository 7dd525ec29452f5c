"""One account for each seed: what its decisions held, paid and earned."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foxhunt_lit.data.bars import Flags, Floats
from foxhunt_lit.market.actions import AGGRESSIVE, MARKET, Decisions
from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.market.orders import Choices, OrderPlan, fill_of, holdings_after, plan_orders
from foxhunt_lit.market.panel import Panel
from foxhunt_lit.market.settlement import Orders, Settled, period_returns, settle_accounts

# Several seeds are settled in one pass, as long as their entries add up to no more than this.
ENTRIES_TOGETHER = 2**22
# An order smaller than this share of its position is rounding error, and does not count as a trade.
ROUNDING_SHARE = 1e-12


@dataclass(frozen=True)
class Account:
    """The result of one seed's trading, starting with no position.

    The arrays have one value for each entry of the panel, except `returns`, which has one for each period. `pnl`,
    `paid`, `turnover` and `brought` are shares of the equity before the entry's period, and `weight` is a share of the
    equity after it. The properties give the same figures as shares of the symbol's allocation.
    """

    panel: Panel
    choices: Choices
    """The decisions as they were carried out, including forced closes at a session's end or on leaving the universe."""
    returns: Floats
    fill_price: Floats
    holding: Floats
    brought: Floats
    """The position carried into the bar, in the units that `FillModel.earns` expects."""
    weight: Floats
    turnover: Floats
    paid: Floats
    pnl: Floats
    unfilled: Flags
    resized: Flags
    closed_at_end: int
    """How many positions were closed because their series ended."""

    @property
    def seed(self) -> int:
        return self.choices.seed

    @property
    def ruined(self) -> bool:
        return bool(self.returns.min() <= -1)

    @cached_property
    def log_equity(self) -> Floats:
        """The log of the equity before each period, and after the last one."""
        with np.errstate(divide="ignore"):
            return np.r_[0.0, np.log1p(self.returns).cumsum()]

    @property
    def target(self) -> Floats:
        """The target of each entry, as a share of its allocation. Where no order was sent, it is the holding."""
        size = self._on_allocation(self.choices.size) if self.choices.as_weights else self.choices.size
        return np.where(np.isnan(size), self.holding, size)

    @property
    def exposure(self) -> Floats:
        return self._on_allocation(self.weight, after=True)

    @property
    def traded(self) -> Floats:
        return self._on_allocation(self.turnover)

    @property
    def cost(self) -> Floats:
        return self._on_allocation(self.paid)

    @property
    def net(self) -> Floats:
        return self._on_allocation(self.pnl)

    def _on_allocation(self, share: Floats, after: bool = False) -> Floats:
        """Converts shares of the equity to shares of each symbol's allocation.

        In contract sizing, an allocation is a share of the starting capital and does not grow with the equity.
        """
        if self.panel.fill_model.compounds or self.choices.as_weights:
            return share / self.panel.scale
        return share * np.exp(self.log_equity)[self.panel.period + after] / self.panel.scale


def run_accounts(fill_model: FillModel, made: Iterable[Decisions]) -> list[Account]:
    """Simulates one account for each seed. All seeds must have decisions for the same rows."""
    by_seed: dict[int, list[Decisions]] = {}
    for decisions in made:
        by_seed.setdefault(decisions.seed, []).append(decisions)
    like = next(iter(by_seed.values()))
    bounds, fold = np.array([(each.row[0], each.row[-1] + 1) for each in like]), _joined(like, "fold")
    panel = Panel.of(fill_model, np.array([each.symbol for each in like]), bounds, fold if fold.any() else 0)
    return trade(panel, [_choices(seed, own) for seed, own in by_seed.items()])


def run_account(fill_model: FillModel, decisions: Decisions) -> Account:
    """Simulates one symbol's decisions in an account of their own."""
    return run_accounts(fill_model, [decisions])[0]


def _choices(seed: int, made: Sequence[Decisions]) -> Choices:
    order, urgency = (_joined(made, name).astype(np.int8, copy=False) for name in ("order", "urgency"))
    return Choices(seed, _joined(made, "target"), order, urgency, made[0].as_weights)


def _joined(made: Sequence[Decisions], name: str) -> np.ndarray:
    return np.concatenate([getattr(each, name) for each in made])


def trade(panel: Panel, seeds: Sequence[Choices], keep_hours: bool = True) -> list[Account]:
    accounts, together = [], max(ENTRIES_TOGETHER // len(panel), 1)
    for first in range(0, len(seeds), together):
        plans = [plan_orders(panel, each, keep_hours) for each in seeds[first : first + together]]
        lanes = zip(*(each.orders for each in plans), strict=True)
        orders = Orders(*(np.stack(part) if len(plans) > 1 else part[0][None] for part in lanes))
        settled = settle_accounts(panel, orders, panel.fill_model.compounds or seeds[0].as_weights)
        del orders, lanes
        accounts += [_account(panel, plans.pop(0), Settled(*own)) for own in zip(*settled, strict=True)]
    return accounts


def buy_and_hold(panel: Panel) -> Account:
    """The account that holds a target of 1 in every symbol, at the same costs. It is not closed at a session's end."""
    every = np.ones(len(panel), np.int8)
    return trade(panel, [Choices(0, np.ones(len(panel)), MARKET * every, AGGRESSIVE * every)], keep_hours=False)[0]


def delayed(accounts: Sequence[Account]) -> list[Account]:
    """The accounts that result when every decision is made one bar later."""
    panel = accounts[0].panel
    late = [
        each._replace(
            size=panel.before(each.size, np.nan), order=np.roll(each.order, 1), urgency=np.roll(each.urgency, 1)
        )
        for each in (account.choices for account in accounts)
    ]
    return trade(panel, late)


def _account(panel: Panel, plan: OrderPlan, settled: Settled) -> Account:
    fill_model, choices, (by_moment, held, position) = panel.fill_model, plan.choices, settled
    returns = period_returns(panel, by_moment)
    if len(returns) < len(by_moment):
        within = _growth_within_periods(panel, by_moment)[panel.moment]
        held *= within
        position *= within
    side, holding, unfilled = _outcomes(panel, plan, held, position)
    resized = plan.resized
    del plan

    pnl, paid, turnover, price = (np.empty(len(panel)) for _ in range(4))
    growth, earns, move, factor = fill_model.growth, fill_model.earns, fill_model.move, fill_model.tables.factor
    for own in panel.chunks():
        row, before = panel.row[own], held[own]
        pnl[own] = before * earns.take(2 * row + (before > 0))
        paid[own], turnover[own], price[own] = before * move[row] - pnl[own], np.abs(position[own] - before), np.nan
        position[own] *= growth[row]
        if side[own].any():
            fill = fill_of(panel, choices, own, side[own])
            pnl[own] += turnover[own] * fill.gain
            paid[own] += turnover[own] * fill.cost
            price[own] = np.where(side[own], fill.price / factor[row], np.nan)

    ends = panel.ends
    earned, cost = fill_model.delisting(panel.row[ends]) * [position[ends], np.abs(position[ends])]
    pnl[ends] += earned - cost
    paid[ends] += cost
    turnover[ends] += np.abs(position[ends])
    closed = int(np.count_nonzero(position[ends]))
    position[ends] = holding[ends] = 0
    if not fill_model.compounds:
        notional = fill_model.notional[panel.row]
        position, turnover = position * notional, turnover * notional

    if returns.min() <= -1:
        # An account cannot lose more than it has, and holds nothing afterwards.
        last, later = panel.period == returns.argmin(), panel.moment > by_moment.argmin()
        pnl[last] /= -pnl[last].sum()
        position[last] = holding[last | later] = 0
        price[later], unfilled[later], resized[later] = np.nan, False, False
    position /= np.where(returns > -1, 1 + returns, 1)[panel.period]
    for each in (holding, position, paid, pnl):
        each += 0.0  # Turns negative zeros into zeros.
    return Account(
        panel, choices, returns, price, holding, held, position, turnover, paid, pnl, unfilled, resized, closed
    )


def _outcomes(panel: Panel, plan: OrderPlan, held: Floats, after: Floats) -> tuple[np.ndarray, Floats, Flags]:
    """For each entry: the side that filled (or 0), the holding afterwards, and whether an order failed to fill."""
    size, (_, sell_gain, buy_gain) = plan.choices.size, plan.orders
    side, unfilled = np.empty(len(panel), np.int8), np.empty(len(panel), bool)
    for own in panel.chunks():
        change = after[own] - held[own]
        side[own] = np.sign(change) * (np.abs(change) > ROUNDING_SHARE * np.abs(after[own]))
        if plan.holding is None:
            blocked = np.isnan(sell_gain[own] + buy_gain[own]) & ~np.isnan(size[own])
            unfilled[own] = blocked & (change == 0) & ((size[own] != 0) | (after[own] != 0))
    if plan.holding is None:
        return side, holdings_after(size / panel.scale, ~unfilled, ~unfilled, panel.first), unfilled
    before = panel.before(plan.holding)
    own_side = (plan.holding > before).astype(np.int8) - (plan.holding < before)
    return np.where(plan.resized, side, own_side), plan.holding, ~np.isnan(size) & (size != plan.holding)


def _growth_within_periods(panel: Panel, returns: Floats) -> Floats:
    """The equity before each moment, divided by the equity at the start of that moment's period."""
    before = np.r_[0.0, np.log1p(np.where(returns > -1, returns, 0)).cumsum()[:-1]]
    return np.exp(before - before[panel.period_starts].repeat(np.diff(panel.period_starts, append=len(returns))))
