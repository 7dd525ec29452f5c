"""`foxhunt inspect`."""

import json
from typing import Annotated

import typer

from foxhunt_lit import terminal
from foxhunt_lit.errors import InputError


def command(
    path: Annotated[str, typer.Argument(help="A file, folder or glob of bars.")],
    settings: Annotated[list[str] | None, typer.Argument(metavar="[data.KEY=VALUE]...")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Show what was read from a file, and what looks wrong."""
    from foxhunt_lit.data.overview import overview
    from foxhunt_lit.experiment.config import parse_source
    from foxhunt_lit.experiment.overrides import compose, quoted
    from foxhunt_lit.market.grid import find_tick

    for setting in settings or []:
        if not setting.lstrip("+").startswith("data."):
            raise InputError(f"inspect takes one path and data.KEY=VALUE settings, not {setting}.\nQuote a glob.")
    history = parse_source(compose("backtest", [*(settings or []), f"data.path={quoted(path)}"])["data"]).load()
    report = overview(history)
    if as_json:
        print(json.dumps(report, indent=2, allow_nan=False))
        return
    rows = [
        [
            bars.symbol,
            *(facts[key][:19].replace("T", " ") for key in ("first_ts", "last_ts")),
            f"{facts['rows']:,}",
            f"{facts['bars_per_year']:,.0f}" if facts["bars_per_year"] else "n/a",
            f"{facts['last_close']:.8g}",
            f"{tick:g}" if (tick := find_tick(bars)) else "none",
        ]
        for bars, facts in zip(history.symbols, report["symbols"].values(), strict=True)
    ]
    terminal.show_table(["symbol", "first (UTC)", "last (UTC)", "bars", "a year", "last close", "tick"], rows, left=3)
    for reading in history.readings:
        terminal.say("read", reading, terminal.out)
    for warning in report["warnings"]:
        terminal.warn(warning)
