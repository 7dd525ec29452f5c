"""Edge, no evidence, or loses. docs/verdict.md gives the rules and their reasons."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from foxhunt_lit.data.bars import Floats
from foxhunt_lit.evaluation import significance
from foxhunt_lit.evaluation.metrics import PortfolioReturns
from foxhunt_lit.evaluation.significance import FEWEST_BLOCKS, LEVEL
from foxhunt_lit.market.account import Account, delayed


def judge(accounts: Sequence[Account], mix: PortfolioReturns, summary: dict[str, Any], tries: int) -> dict[str, Any]:
    """summary.json's `verdict`, given the rest of it and the accounts' sum."""
    annual = summary["data"]["bars_per_year"]
    holding_time, years = _holding_time(accounts, len(mix.net)), len(mix.net) / annual
    blocks = max(significance.block_count(len(mix.net), holding_time, float(np.mean(mix.net != 0))), 1)
    passive = mix.combined(_at_average_exposure(account) for account in accounts)
    sums = significance.block_sums(mix.net, blocks)
    net, *beating = (significance.mean_test(sums - each) for each in (0, *significance.block_sums(passive.T, blocks).T))
    excess = max(beating, key=lambda test: (test.above, -test.t))
    alone, used = max(net.above, excess.above), np.count_nonzero(sums)
    p_value, weaker, judged = significance.after_tries(alone, tries), min(net.t, excess.t), used >= FEWEST_BLOCKS
    ruined = np.mean([account.ruined for account in accounts])
    gained = (summary["test"]["total_return"] or mix.net.sum()) > 0 and not ruined

    label = "edge" if gained and p_value < LEVEL else "no evidence"
    label = "loses" if net.below < LEVEL or ruined == 1 else label
    more: float | None = None
    if label == "no evidence" and gained and not judged:
        more = years * (FEWEST_BLOCKS / used - 1)
    elif label == "no evidence" and gained and weaker > 0:
        # A t statistic grows with the root of the time. The bootstrap may ask for more than the normal curve does.
        more = years * max((significance.t_needed(tries) / weaker) ** 2 - 1, 0.1)
    verdict = {
        "label": label,
        "p_value": p_value,
        "trials_counted": tries,
        "p_value_alone": alone,
        "p_value_of_loss": net.below,
        "t_net": net.t if judged else None,
        "t_over_average_exposure": excess.t if judged else None,
        "years": years,
        "more_years_needed": more,
        "holding_bars": holding_time,
        "blocks": blocks,
        **_sharpe(mix.net, annual, blocks if judged else None, tries),
        **{f"sharpe_by_{part}": _span(summary[f"{part}s"]) for part in ("seed", "fold")},
        **_costs(mix, max(0, *passive.sum(1))),
        "delayed": PortfolioReturns.of(delayed(accounts)).metrics(annual),
    }
    return verdict | {"reason": _reason(verdict, mix, float(ruined))}


def _at_average_exposure(account: Account) -> Floats:
    """What holding each symbol's mean weight would have earned, with no trading costs: by fold, and over the test.

    By fold alone would flatter a dip buyer, who is longest in just the folds that fell.
    """
    panel, series = account.panel, []
    exposure = account.weight if panel.tape.compounds else account.brought
    short, long = panel.tape.on_host[1].T
    for group in (panel.slot + len(panel.symbols) * panel.fold, panel.slot):
        average = (np.bincount(group, exposure) / np.bincount(group).clip(min=1))[group]
        series.append(panel.by_period(average * np.where(average > 0, long[panel.row], short[panel.row])))
    return np.stack(series)


def _holding_time(accounts: Sequence[Account], periods: int) -> float:
    """How long a unit of exposure is held on average, in periods. Each is bought once and sold once."""
    panel, held, traded = accounts[0].panel, 0.0, 0.0
    first, last = panel.period[panel.first], panel.period[panel.offsets[1:] - 1]
    for account in accounts:
        size = account.holding * panel.scale
        held += panel.by_symbol(np.abs(size)) @ ((last - first + 1) / np.diff(panel.offsets))
        traded += np.abs(size - panel.before(size)).sum() + np.abs(size[panel.offsets[1:] - 1]).sum()
    return float(2 * held / traded) if traded else 0.0


def _sharpe(net: Floats, annual: float, blocks: int | None, tries: int) -> dict[str, Any]:
    if blocks is None or not np.ptp(net):
        return dict.fromkeys(("sharpe_interval", "probabilistic_sharpe", "deflated_sharpe"))
    standard = (net - net.mean()) / net.std()
    shape = float(net.mean() / net.std(ddof=1)), len(net), float(np.mean(standard**3)), float(np.mean(standard**4))
    return {
        "sharpe_interval": [end * math.sqrt(annual) for end in significance.sharpe_interval(net, blocks)],
        "probabilistic_sharpe": significance.probabilistic_sharpe(*shape),
        # Tries differ in their periods and costs, so their own spread would say little. This is that of luck alone.
        "deflated_sharpe": significance.probabilistic_sharpe(
            *shape, significance.luckiest_sharpe(tries, 1 / (len(net) - 1))
        ),
    }


def _span(parts: Sequence[dict[str, Any]]) -> list[float] | None:
    ratios = [ratio for part in parts if (ratio := part["test"]["sharpe"]) is not None]
    return [min(ratios), max(ratios)] if len(ratios) > 1 else None


def _costs(mix: PortfolioReturns, to_beat: float) -> dict[str, float | None]:
    """In basis points of the value traded."""
    traded, gross = mix.traded.sum(), (mix.net + mix.cost).sum() - to_beat
    return {
        "cost_bps": float(1e4 * mix.cost.sum() / traded) if traded else None,
        "break_even_bps": float(1e4 * gross / traded) if traded and gross > 0 else None,
    }


def duration(years: float) -> str:
    if years > 1000:
        return "over 1,000 years"
    sizes = {"years": years, "days": years * 365.25, "hours": years * 8766, "minutes": years * 525_960}
    unit = next((unit for unit, size in sizes.items() if size >= 2), "minutes")
    return f"{sizes[unit]:.{int(sizes[unit] < 10)}f} {unit}"


def _reason(verdict: dict[str, Any], mix: PortfolioReturns, ruined: float) -> str:
    tries, more = verdict["trials_counted"], verdict["more_years_needed"]
    p = f"p = {verdict['p_value']:.2g}{f' after {tries:,} tries' if tries > 1 else ''}"
    if not mix.traded.any():
        return "it never traded."
    if ruined:
        return "it lost everything." if ruined == 1 else "some of its seeds lost everything."
    if verdict["label"] == "loses":
        cause = ", although it gains before costs" if (mix.net + mix.cost).sum() > 0 else ""
        return f"its net loss is more than bad luck would explain (p = {verdict['p_value_of_loss']:.2g}){cause}."
    if verdict["label"] == "edge":
        return f"it gains after costs, and beats holding its average exposure, by more than luck would explain ({p})."
    if verdict["t_net"] is None:
        wait = f"; at this rate that would take {duration(more)} more at the least" if more else ""
        return f"it traded in too few separate stretches of time to judge{wait}."
    if more is None:
        passive = verdict["t_net"] > 0 >= verdict["t_over_average_exposure"]
        cause = "holding its average exposure would have earned as much" if passive else "it made no gain"
        return f"{cause}, so more data like this would show no edge."
    return f"its gain could be luck ({p}); at this rate it would take {duration(more)} more to tell."
