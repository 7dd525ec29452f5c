"""The ledger: what decisions earned, bar by bar."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from foxhunt_lit.data.bars import Floats, History, Ints
from foxhunt_lit.market.accounting import settle
from foxhunt_lit.market.actions import AGGRESSIVE, MARKET, ORDERS, URGENCIES, Decisions
from foxhunt_lit.market.fills import Tape
from foxhunt_lit.market.positions import Steps, exposures_before, holdings_after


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


class _Orders(NamedTuple):
    """An account's decisions, and what came of them if it was never ruined."""

    decisions: Decisions
    steps: Steps
    price: Floats
    cost: Floats


def run_accounts(tape: Tape, made: Iterable[Decisions], keep_hours: bool = True) -> list[Account]:
    """An account's decisions are those that were carried out, so they include closing at a session's end."""
    orders = [_send(tape, _closing(tape, decisions) if keep_hours else decisions) for decisions in made]
    exposures = exposures_before([each.steps for each in orders], tape.compounds)
    # Each is let go as its account is made, so that the two are never all in memory together.
    return [_account(tape, orders.pop(0), exposures.pop(0)) for _ in range(len(orders))]


def run_account(tape: Tape, decisions: Decisions) -> Account:
    return run_accounts(tape, [decisions])[0]


def _closing(tape: Tape, decisions: Decisions) -> Decisions:
    if not (closing := tape.closing.cpu().numpy()[decisions.row]).any():
        return decisions
    forced = ((0.0, decisions.target), (MARKET, decisions.order), (AGGRESSIVE, decisions.urgency))
    targets, orders, urgencies = (np.where(closing, close, own) for close, own in forced)
    return replace(decisions, target=targets, order=orders, urgency=urgencies)


def _send(tape: Tape, decisions: Decisions) -> _Orders:
    row, order, urgency = (
        torch.as_tensor(values, device=tape.prices.device)
        for values in (decisions.row, decisions.order, decisions.urgency)
    )
    sell_then_buy = row.new_tensor([[-1], [1]])
    filled, *terms = (part.cpu().numpy() for part in tape.fill(row, sell_then_buy, order, urgency))
    holding = holdings_after(decisions.target, *filled)
    side = np.sign(np.diff(holding, prepend=0))
    price, gain, cost = (np.where(side > 0, each[1], each[0]) for each in terms)
    steps = Steps(holding, side, gain, tape.growth[row].cpu().numpy(), *tape.earns[row].cpu().numpy().T)
    return _Orders(decisions, steps, price, cost)


def _account(tape: Tape, orders: _Orders, held: Floats) -> Account:
    decisions, steps = orders.decisions, orders.steps
    earns = np.where(held > 0, steps.long_earns, steps.short_earns)
    settled = settle(held, steps.holding, steps.side, steps.gain, steps.growth, earns, tape.compounds)
    entries = np.stack([held, steps.side, steps.holding, *settled]) + 0.0  # No negative zeros.
    held, side, holding, traded, net, exposure = entries
    if (net <= -1).any():
        ruin = (net <= -1).argmax()
        entries[:, ruin + 1 :] = holding[ruin] = 0
    move, notional = (each[torch.as_tensor(decisions.row)].cpu().numpy() for each in (tape.move, tape.notional))
    symbol, within = tape.history.symbols[decisions.symbol], decisions.row - tape.history.offsets[decisions.symbol]
    quoted = orders.price / (1 if symbol.factor is None else symbol.factor[within])
    return Account(
        decisions=decisions,
        time=symbol.time[within],
        fill_price=np.where(side == 0, np.nan, quoted),
        holding=holding.copy(),
        exposure=exposure * notional,
        traded=traded * notional,
        cost=traded * orders.cost + held * (move - earns),
        net=net.copy(),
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
    held = []
    for decisions in {decisions.symbol: decisions for decisions in like}.values():
        every = np.ones_like(decisions.row)
        target = np.ones(len(every))
        held.append(replace(decisions, seed=0, target=target, order=MARKET * every, urgency=AGGRESSIVE * every))
    return run_accounts(tape, held, keep_hours=False)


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
