"""The part of summary.json that follows from a ledger, whoever made the decisions."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from foxhunt_lit.data.bars import History, bars_per_year, iso
from foxhunt_lit.data.overview import overview
from foxhunt_lit.evaluation.by_regime import by_regime
from foxhunt_lit.evaluation.metrics import Mix, mixed
from foxhunt_lit.evaluation.verdict import judge
from foxhunt_lit.market.fills import Tape
from foxhunt_lit.market.ledger import Account, buy_and_hold, ledger_table

TAKES_OVER = 0.95


def summarise(tape: Tape, accounts: Sequence[Account], tries: int = 1) -> tuple[dict[str, Any], dict[str, pa.Table]]:
    """The summary, and the tables behind it by file name. `tries` is how many things have been scored on these bars."""
    history = tape.history
    annual = bars_per_year(history.timeline) or 0.0
    mix, held = Mix.of(accounts), Mix.of(buy_and_hold(tape, (account.decisions for account in accounts)))
    by_seed: dict[int, list[Account]] = {}
    for account in accounts:
        by_seed.setdefault(account.decisions.seed, []).append(account)

    def fold_summary(fold: int) -> dict[str, Any]:
        times = mix.time[mix.fold == fold]
        period = {"first_ts": iso(times[0]), "last_ts": iso(times[-1]), "bars": len(times)}
        own = tape.weights[min(fold, len(tape.weights) - 1)] / len(history.symbols)
        weights = {bars.symbol: float(weight) for bars, weight in zip(history.symbols, own, strict=True)}
        return {
            "fold": fold,
            "weights": weights,
            "test": period | mix.metrics(annual, fold),
            "buy_and_hold": held.metrics(annual, fold),
        }

    summary = {
        "data": _about(history),
        "costs": [asdict(costs) for costs in tape.costs],
        "test": mix.metrics(annual),
        "seeds": [{"seed": seed, "test": Mix.of(own).metrics(annual)} for seed, own in by_seed.items()],
        "folds": [fold_summary(fold) for fold in np.unique(mix.fold).tolist()],
        "regimes": by_regime(history, accounts),
        "baselines": {"buy_and_hold": held.metrics(annual)},
        "verdict": None,
        "warnings": [*tape.warnings, *_warnings(tape, accounts)],
    }
    returns = {
        "timestamp": pa.array(mix.time, pa.timestamp("ns", "UTC")),
        "fold": mix.fold,
        "net": mix.net,
        "cost": mix.cost,
        "exposure": mixed(accounts, [account.exposure for account in accounts]),
        "buy_and_hold": held.net,
    }
    tables = {"ledger": ledger_table(accounts, history), "returns": pa.table(returns)}
    return summary | {"verdict": judge(tape, accounts, mix, summary, tries)}, tables


def summarise_without_trades(history: History, tests: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The same keys, for a run that only forecasts. `tests` describes each fold's test period."""
    folds = [{"fold": fold, "test": period, "buy_and_hold": None} for fold, period in enumerate(tests)]
    nothing: dict[str, Any] = {
        "costs": [],
        "test": None,
        "seeds": [],
        "regimes": [],
        "baselines": {"buy_and_hold": None},
        "verdict": None,
    }
    return {"data": _about(history), **nothing, "folds": folds, "warnings": []}


def _about(history: History) -> dict[str, Any]:
    annual = bars_per_year(history.timeline) or 0.0
    return {"name": history.name, "fingerprint": history.fingerprint, "bars_per_year": annual, **overview(history)}


def _warnings(tape: Tape, accounts: Sequence[Account]) -> list[str]:
    warnings = [
        f"seed {account.decisions.seed} lost everything in {tape.history.symbols[account.decisions.symbol].symbol} "
        f"at {iso(account.time[account.net.argmin()])}, and stays at zero."
        for account in accounts
        if account.net.min() <= -1
    ]
    if not any(account.traded.any() for account in accounts):
        warnings.append("nothing was traded, so the return is 0 and there is no Sharpe ratio.")
    return warnings


def one_action_warnings(accounts: Sequence[Account]) -> list[str]:
    """A model that nearly always says the same thing has learned a stance, not a strategy."""
    warnings = []
    for seed in dict.fromkeys(account.decisions.seed for account in accounts):
        chosen = np.concatenate([account.decisions.target for account in accounts if account.decisions.seed == seed])
        targets, counts = np.unique(chosen, return_counts=True)
        if counts.max() >= TAKES_OVER * len(chosen):
            shares = ", ".join(f"{t:g} in {n / len(chosen):.1%}" for t, n in zip(targets, counts, strict=True))
            warnings.append(f"one action took over in seed {seed}: the target was {shares} of test bars.")
    return warnings
