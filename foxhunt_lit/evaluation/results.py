"""A summary as the terminal shows it."""

from collections.abc import Mapping
from typing import Any

from foxhunt_lit import terminal

MOST_SYMBOLS_SHOWN = 5
FORECAST_COLUMNS = {
    "rmse": ("RMSE", ".4g"),
    "quantile_loss": ("quantile\nloss", ".4g"),
    "coverage": ("in 10-90%\nband", ".1%"),
    "direction_accuracy": ("right\ndirection", ".1%"),
    "rank_correlation": ("rank\ncorrelation", ".3f"),
}


def figure(value: float | None, form: str) -> str:
    if value is None:
        return "n/a"
    return format(value, form) if abs(value) < 1e4 or "%" not in form else f"{100 * value:.1e}%"


def show_results(summary: Mapping[str, Any]) -> None:
    if "forecast" in summary:
        _show_forecasts(summary["forecast"])
    if summary["test"] is not None:
        _show_trading(summary)
    if "ensemble" in summary:
        _show_ensemble(summary["ensemble"])
    for warning in summary["warnings"]:
        terminal.warn(warning)


def _show_forecasts(forecast: Mapping[str, Any]) -> None:
    rows = [
        [f"{each['horizon']} ahead" if kind == "test" else "", label]
        + [figure(each[kind][name], form) for name, (_, form) in FORECAST_COLUMNS.items()]
        for each in forecast["horizons"]
        for kind, label in (("test", "model"), ("no_skill", "no skill"))
    ]
    terminal.show_table([forecast["target"], "", *(heading for heading, _ in FORECAST_COLUMNS.values())], rows, left=2)
    if idle := sum(not rule["trades"] for rule in forecast.get("rules", [])):
        members = len(forecast["rules"])
        terminal.say("rule", f"{idle} of {members} members stay flat, since no band paid on validation", terminal.out)


def _show_ensemble(ensemble: Mapping[str, Any]) -> None:
    members = [each["models"] for each in ensemble["weights"]]
    means = ", ".join(f"{label} {sum(each[label] for each in members) / len(members):.2f}" for label in members[0])
    terminal.say("weights", f"{means}, from validation; a fold where none paid has none", terminal.out)
    most = max(ensemble["opposed"], key=lambda pair: pair["share"])
    opposed = f"{' and '.join(most['models'])} take opposite sides most often, in {most['share']:.0%} of bars"
    spread = f"the models' targets deviate by {ensemble['disagreement']:.2f} on average"
    terminal.say("disagree", f"{spread}; {opposed}" if most["share"] else spread, terminal.out)


def _show_trading(summary: Mapping[str, Any]) -> None:
    """The model beside buy-and-hold, by fold and overall; then the costs in force."""

    def row(label: str, start: str, own: Mapping[str, Any], held: Mapping[str, Any]) -> list[str]:
        return [label, start[:10], *_figures(own), figure(own["costs"], ".1%"), *_figures(held)]

    folds = summary["folds"]
    rows = [row(str(fold["fold"]), fold["test"]["first_ts"], fold["test"], fold["buy_and_hold"]) for fold in folds]
    overall = row("all", folds[0]["test"]["first_ts"], summary["test"], summary["baselines"]["buy_and_hold"])
    own = [f"{summary['model']}\nreturn", "Sharpe", "max DD", "costs"]
    headings = ["fold", "test from", *own, "buy & hold\nreturn", "Sharpe", "max DD"]
    terminal.show_table(headings, [*rows, overall] if len(rows) > 1 else [overall], left=2, bold_last=True)

    years = sum(fold["test"]["bars"] for fold in folds) / summary["data"]["bars_per_year"]
    terminal.say(
        "luck",
        f"over a test this long, a Sharpe ratio within {2 / years**0.5:.2g} of zero is no evidence",
        terminal.out,
    )
    if len(summary["seeds"]) > 1:
        ratios = ", ".join(figure(seed["test"]["sharpe"], ".2f") for seed in summary["seeds"])
        terminal.say("seeds", f"Sharpe {ratios}; the table shows their equal mix", terminal.out)
    if parts := [
        f"{each['regime']} {each['net']:+.1%} in {each['share']:.0%} of bars" for each in summary.get("regimes", [])
    ]:
        terminal.say("regimes", ", ".join(parts), terminal.out)
    for costs in summary["costs"][:MOST_SYMBOLS_SHOWN]:
        terminal.say("costs", _costs(costs), terminal.out)
    if (more := len(summary["costs"]) - MOST_SYMBOLS_SHOWN) > 0:
        terminal.say("costs", f"and {more} more symbols in summary.json", terminal.out)
    if summary["assumed_costs"]:
        keys = ", ".join(summary["assumed_costs"])
        terminal.say("assumed", f"{keys}; set your own under market.", terminal.out)


def _figures(metrics: Mapping[str, Any]) -> list[str]:
    forms = {"total_return": "+.1%", "sharpe": ".2f", "max_drawdown": ".1%"}
    return [figure(metrics[name], form) for name, form in forms.items()]


def _costs(costs: Mapping[str, Any]) -> str:
    """Summaries from earlier releases lack the keys that are looked up with `get`."""
    spread = _sum(costs["half_spread_bps"], costs.get("half_spread_ticks"), "ticks")
    if costs.get("spread_from_book"):
        spread = "from the book"
    elif costs["spread_assumed"] and costs["half_tick_bps"] > costs["half_spread_bps"]:
        spread = f"{costs['half_tick_bps']:.2g} bp (half a tick)"
    fee, maker = (_sum(costs[key], costs.get("fee_per_contract"), "a contract") for key in ("fee_bps", "maker_fee_bps"))
    slippage = _sum(costs["slippage_bps"], costs.get("slippage_ticks"), "ticks")
    parts = [f"fee {fee}", f"maker {maker}", f"half spread {spread}", f"slippage {slippage}"]
    parts.append(f"tick {costs['tick_size']:g}" if costs["tick_size"] else "no tick")
    if costs.get("carry_long") or costs.get("carry_short"):
        parts.append(f"carry {costs['carry_long']:.2%} long and {costs['carry_short']:.2%} short")
    if costs.get("contracts"):
        parts.append(f"{costs['contracts']} contracts of {costs['multiplier']:g} a point on {costs['capital']:,.0f}")
    return f"{costs['symbol']}: {', '.join(parts)}"


def _sum(bps: float, other: float | None, unit: str) -> str:
    return " + ".join([*[f"{bps:g} bp"] * bool(bps or not other), *([f"{other:g} {unit}"] if other else [])])
