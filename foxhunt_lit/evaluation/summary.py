"""The part of summary.json that follows from a ledger, whoever made the decisions."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from foxhunt_lit.data.bars import History, iso
from foxhunt_lit.data.overview import overview
from foxhunt_lit.evaluation.by_regime import by_regime
from foxhunt_lit.evaluation.by_symbol import by_symbol, order_counts
from foxhunt_lit.evaluation.evidence import Evidence
from foxhunt_lit.evaluation.metrics import PortfolioReturns
from foxhunt_lit.evaluation.round_trips import round_trips
from foxhunt_lit.evaluation.verdict import Tries, judge
from foxhunt_lit.market.account import Account, buy_and_hold
from foxhunt_lit.market.ledger import ledger_table
from foxhunt_lit.market.panel import Panel
from foxhunt_lit.notices import Notice, grouped

FIRST_TRY = Tries()
DOMINANT_SHARE = 0.95
ARITHMETIC = "account"


def summarise(accounts: Sequence[Account], tries: Tries = FIRST_TRY) -> tuple[dict[str, Any], dict[str, pa.Table]]:
    """The summary, and the tables behind it by file name."""
    panel, fill_model = accounts[0].panel, accounts[0].panel.fill_model
    annual = fill_model.history.periods_per_year
    whole, held = PortfolioReturns.of(accounts), PortfolioReturns.of([buy_and_hold(panel)])

    def fold_summary(fold: int) -> dict[str, Any]:
        times = whole.time[whole.fold == fold]
        period = {"first_ts": iso(times[0]), "last_ts": iso(times[-1]), "bars": len(times)}
        return {
            "fold": fold,
            "weights": _mean_allocations(panel, fold),
            "test": period | whole.metrics(annual, fold),
            "buy_and_hold": held.metrics(annual, fold),
        }

    summary = {
        "arithmetic": ARITHMETIC,
        "data": _about(fill_model.history),
        "fill": "same_close" if fill_model.same_close else "next",
        "costs": [asdict(costs) for costs in fill_model.costs],
        "test": whole.metrics(annual),
        "seeds": [{"seed": each.seed, "test": PortfolioReturns.of([each]).metrics(annual)} for each in accounts],
        "folds": [fold_summary(fold) for fold in np.unique(whole.fold).tolist()],
        "symbols": by_symbol(accounts, whole),
        "orders": order_counts(accounts),
        "regimes": by_regime(accounts, whole),
        "baselines": {"buy_and_hold": held.metrics(annual)},
        "verdict": None,
        "warnings": [*fill_model.warnings, *_warnings(accounts)],
    }
    evidence = Evidence.of(accounts, whole)
    summary["verdict"], excess = judge(evidence, held.net, summary, tries), evidence.excess.by_period
    del evidence
    exposure, gross_exposure = whole.exposures(accounts)
    returns = {
        "timestamp": pa.array(whole.time, pa.timestamp("ns", "UTC")),
        "fold": whole.fold,
        "net": whole.net,
        "cost": whole.cost,
        "exposure": exposure,
        "buy_and_hold": held.net,
        "gross_exposure": gross_exposure,
        "excess": excess,
        "turnover": whole.traded,
    }
    tables = {"ledger": ledger_table(accounts), "returns": pa.table(returns), "round_trips": round_trips(accounts)}
    return summary, tables


def _mean_allocations(panel: Panel, fold: int) -> dict[str, float]:
    """Each symbol's mean allocation over its bars in the fold."""
    own = panel.fold == fold
    means = np.zeros(len(panel.history.symbols))
    means[panel.symbols] = panel.by_symbol(panel.allocation * own) / panel.by_symbol(own).clip(min=1)
    return {bars.symbol: round(mean, 12) for bars, mean in zip(panel.history.symbols, means.tolist(), strict=True)}


def summarise_without_trades(history: History, tests: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The summary of a run that only forecasts, with the same keys. `tests` describes each fold's test period."""
    folds = [{"fold": fold, "test": period, "buy_and_hold": None} for fold, period in enumerate(tests)]
    nothing: dict[str, Any] = {
        "costs": [],
        "test": None,
        "seeds": [],
        "symbols": [],
        "orders": None,
        "regimes": [],
        "baselines": {"buy_and_hold": None},
        "verdict": None,
    }
    return {"data": _about(history), **nothing, "folds": folds, "warnings": []}


def _about(history: History) -> dict[str, Any]:
    annual = history.periods_per_year
    return {"name": history.name, "fingerprint": history.fingerprint, "bars_per_year": annual, **overview(history)}


def _warnings(accounts: Sequence[Account]) -> list[str]:
    ruins = {each.seed: iso(each.panel.period_time[each.returns.argmin()]) for each in accounts if each.ruined}
    warnings = grouped(
        Notice("seeds lost everything", seed, f"seed {seed} lost everything at {time}, and stays at zero.")
        for seed, time in ruins.items()
    )
    if not any(account.turnover.any() for account in accounts):
        warnings.append("nothing was traded, so the return is 0 and there is no Sharpe ratio.")
    return warnings


def one_action_warnings(accounts: Sequence[Account]) -> list[str]:
    """Warns of seeds that nearly always chose one target, and so learned a fixed position instead of a strategy."""
    panel, notices = accounts[0].panel, []
    inside = ~panel.fill_model.outside[panel.row]
    for account in accounts:
        targets, counts = np.unique(account.choices.size[inside], return_counts=True)
        if counts.max() >= DOMINANT_SHARE * counts.sum():
            shares = ", ".join(f"{t:g} in {n / counts.sum():.1%}" for t, n in zip(targets, counts, strict=True))
            text = f"one action took over in seed {account.seed}: the target was {shares} of test bars."
            notices.append(Notice("seeds nearly always chose one target", account.seed, text))
    return grouped(notices)
