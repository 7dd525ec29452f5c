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
    weights: Floats
    """How much its symbol counts in each fold, where 1 is an equal share."""


def run_account(tape: Tape, decisions: Decisions, keep_hours: bool = True) -> Account:
    """The account's decisions are those that were carried out, so they include closing at a session's end."""
    if keep_hours and (closing := tape.closing.cpu().numpy()[decisions.row]).any():
        forced = ((0.0, decisions.target), (MARKET, decisions.order), (AGGRESSIVE, decisions.urgency))
        targets, orders, urgencies = (np.where(closing, close, own) for close, own in forced)
        decisions = replace(decisions, target=targets, order=orders, urgency=urgencies)
    row, order, urgency = (
        torch.as_tensor(values, device=tape.prices.device)
        for values in (decisions.row, decisions.order, decisions.urgency)
    )
    sell_then_buy = row.new_tensor([[-1], [1]])
    filled, price, gain, cost = (part.cpu().numpy() for part in tape.fill(row, sell_then_buy, order, urgency))
    carried = tape.growth[row].tolist(), *tape.earns[row].T.tolist()
    bars = zip(decisions.target.tolist(), *carried, *filled.tolist(), *gain.tolist(), strict=True)

    entries = np.zeros((len(row), 6))
    holding = exposure = 0.0
    for index, (target, growth, short_earns, long_earns, sells, buys, sell_gain, buy_gain) in enumerate(bars):
        side = 1 if target > holding and buys else -1 if target < holding and sells else 0
        holding, held, earns = target if side else holding, exposure, long_earns if exposure > 0 else short_earns
        traded, net, exposure = settle(
            held, holding, side, buy_gain if side > 0 else sell_gain, growth, earns, tape.compounds
        )
        entries[index] = side, holding * (net > -1), exposure, traded, net, held
        if net <= -1:
            break

    sides, holdings, exposures, trades, nets, helds = entries.T + 0.0  # No negative zeros.
    carry = (tape.move[row, None] - tape.earns[row]).cpu().numpy()
    notional, symbol = tape.notional[row].cpu().numpy(), tape.history.symbols[decisions.symbol]
    within = decisions.row - tape.history.offsets[decisions.symbol]
    quoted = np.where(sides > 0, price[1], price[0]) / (1 if symbol.factor is None else symbol.factor[within])
    return Account(
        decisions=decisions,
        time=symbol.time[within],
        fill_price=np.where(sides == 0, np.nan, quoted),
        holding=holdings,
        exposure=exposures * notional,
        traded=trades * notional,
        cost=trades * np.where(sides > 0, cost[1], cost[0]) + helds * np.where(helds > 0, carry[:, 1], carry[:, 0]),
        net=nets,
        weights=tape.weights[:, decisions.symbol],
    )


def shares(accounts: Sequence[Account]) -> Floats:
    """Each entry's weight in the mix of these accounts, laid end to end. An account with no bar still counts."""
    total = np.sum([account.weights for account in accounts], axis=0)
    own = [account.weights / np.where(total > 0, total, 1) for account in accounts]
    return np.concatenate(
        [each.take(account.decisions.fold, mode="clip") for each, account in zip(own, accounts, strict=True)]
    )


def buy_and_hold(tape: Tape, like: Iterable[Decisions]) -> list[Account]:
    """Buying each symbol once, at the same costs and over the same bars as some decisions, and never selling."""
    accounts = []
    for decisions in {decisions.symbol: decisions for decisions in like}.values():
        every = np.ones_like(decisions.row)
        held = replace(decisions, seed=0, target=np.ones(len(every)), order=MARKET * every, urgency=AGGRESSIVE * every)
        accounts.append(run_account(tape, held, keep_hours=False))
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
