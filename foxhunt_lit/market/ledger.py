"""The ledger: what decisions earned, bar by bar."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch

from foxhunt_lit.data.bars import Floats, History, Ints
from foxhunt_lit.market.accounting import settle
from foxhunt_lit.market.actions import AGGRESSIVE, MARKET, ORDERS, URGENCIES, Decisions
from foxhunt_lit.market.fills import Tape


@dataclass(frozen=True)
class Account:
    """One seed's trading in one symbol, starting flat. Arrays run along `decisions.row`."""

    decisions: Decisions
    time: Ints
    fill_price: Floats
    holding: Floats
    exposure: Floats
    traded: Floats
    cost: Floats
    net: Floats


def run_account(tape: Tape, decisions: Decisions) -> Account:
    row, order, urgency = (
        torch.as_tensor(values, device=tape.prices.device)
        for values in (decisions.row, decisions.order, decisions.urgency)
    )
    sell_then_buy = row.new_tensor([[-1], [1]])
    filled, price, gain, cost = (part.cpu().numpy() for part in tape.fill(row, sell_then_buy, order, urgency))
    bars = zip(decisions.target.tolist(), tape.growth[row].tolist(), *filled.tolist(), *gain.tolist(), strict=True)

    entries = np.zeros((len(row), 5))
    holding = exposure = 0.0
    for index, (target, growth, sells, buys, sell_gain, buy_gain) in enumerate(bars):
        side = 1 if target > holding and buys else -1 if target < holding and sells else 0
        holding = target if side else holding
        traded, net, exposure = settle(exposure, holding, side, buy_gain if side > 0 else sell_gain, growth)
        entries[index] = side, holding * (net > -1), exposure, traded, net
        if net <= -1:
            break

    sides, holdings, exposures, trades, nets = entries.T + 0.0  # No negative zeros.
    return Account(
        decisions=decisions,
        time=tape.history.symbols[decisions.symbol].time[decisions.row - tape.history.offsets[decisions.symbol]],
        fill_price=np.where(sides == 0, np.nan, np.where(sides > 0, price[1], price[0])),
        holding=holdings,
        exposure=exposures,
        traded=trades,
        cost=trades * np.where(sides > 0, cost[1], cost[0]),
        net=nets,
    )


def buy_and_hold(tape: Tape, like: Iterable[Decisions]) -> list[Account]:
    """Buying each symbol once, at the same costs and over the same bars as some decisions."""
    accounts = []
    for decisions in {decisions.symbol: decisions for decisions in like}.values():
        every = np.ones_like(decisions.row)
        held = replace(decisions, seed=0, target=np.ones(len(every)), order=MARKET * every, urgency=AGGRESSIVE * every)
        accounts.append(run_account(tape, held))
    return accounts


def ledger_table(accounts: Sequence[Account], history: History) -> pa.Table:
    """The contents of ledger.parquet, by seed, then symbol, then time."""
    return pa.concat_tables(_entries(account, history.symbols[account.decisions.symbol].symbol) for account in accounts)


def _entries(account: Account, symbol: str) -> pa.Table:
    decisions, count = account.decisions, len(account.time)
    return pa.table(
        {
            "timestamp": pa.array(account.time, pa.timestamp("ns", "UTC")),
            "symbol": pa.repeat(symbol, count),
            "fold": decisions.fold,
            "seed": np.full(count, decisions.seed),
            "target": np.where(np.isnan(decisions.target), account.holding, decisions.target),
            "order": pa.array(ORDERS).take(decisions.order),
            "urgency": pa.array(URGENCIES).take(decisions.urgency),
            "fill_price": pa.array(account.fill_price, mask=np.isnan(account.fill_price)),
            "holding": account.holding,
            "exposure": account.exposure,
            "gross": account.net + account.cost,
            "cost": account.cost,
            "net": account.net,
        }
    )
