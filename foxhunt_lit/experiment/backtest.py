"""Pricing the user's own decisions."""

import hashlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from foxhunt_lit.data.bars import History, Ints
from foxhunt_lit.data.readers.files import BarFiles
from foxhunt_lit.evaluation.leaks import leak_warnings
from foxhunt_lit.evaluation.summary import summarise
from foxhunt_lit.experiment import record
from foxhunt_lit.experiment.config import Config, assumed_costs, parse_source, resolve_source
from foxhunt_lit.experiment.folder import FORMAT_VERSION, RunFolder, require_unused, write_yaml
from foxhunt_lit.market.actions import Decisions
from foxhunt_lit.market.costs import Market
from foxhunt_lit.market.decision_file import read_decisions
from foxhunt_lit.market.fills import Tape
from foxhunt_lit.market.ledger import run_accounts
from foxhunt_lit.settings import Settings, build
from foxhunt_lit.tracking.address import Tracking
from foxhunt_lit.tracking.provenance import provenance
from foxhunt_lit.tracking.store import Store
from foxhunt_lit.tracking.tries import count_tries, try_tags


class _Sections(Settings):
    data: Any
    market: Any
    tracking: Any


def backtest(config: Config, given: Iterable[str], decisions_file: Path, out: Path) -> dict[str, Any]:
    """Writes the same ledger and summary as a training run, and returns the summary."""
    began, sections = time.perf_counter(), build(_Sections, config, "")
    source, market = parse_source(sections.data), build(Market, sections.market, "market")
    tracking = build(Tracking, sections.tracking, "tracking")
    require_unused(out)
    assert isinstance(source, BarFiles)
    history = source.load(any_sign=market.contracts is not None)
    decisions = read_decisions(decisions_file, history, source.timezone)
    tape = Tape(history, market, training=_before_any(decisions, history))
    accounts = run_accounts(tape, decisions)
    store, first = Store(tracking), min(int(account.time[0]) for account in accounts)
    attempt = try_tags({"decisions": _digest(decisions), **market.model_dump(mode="json")}, history, first)
    summary, tables = summarise(tape, accounts, count_tries(store, attempt, history, history.timeline[0]))
    summary["warnings"] += leak_warnings(summary, tape, accounts, ())
    summary = {
        "model": "backtest",
        "device": "cpu",
        **summary,
        "assumed_costs": assumed_costs(market, history, given),
        "timing": {"seconds": time.perf_counter() - began},
    }
    if left_out := len(history.symbols) - len({account.decisions.symbol for account in accounts}):
        summary["warnings"].append(f"{left_out} of {len(history.symbols)} symbols have no decisions and are left out.")

    settings = {
        "decisions": str(decisions_file.absolute()),
        "data": resolve_source(source),
        "market": market.model_dump(mode="json"),
        "tracking": tracking.model_dump(mode="json"),
    }
    name, tags = tracking.run_name or f"backtest {history.name}", provenance(history, "backtest", "cpu") | attempt
    with RunFolder(out).held(new=True) as folder, record.ending(store.start(name, settings, tags)) as run:
        record.announce_data(history)
        write_yaml(folder.config, {"format_version": FORMAT_VERSION, **settings})
        record.keep(summary, tables, folder, run)
    record.show(summary, folder, store.uri)
    return summary


def _digest(decisions: list[Decisions]) -> str:
    columns = [np.stack([each.row, each.target, each.order, each.urgency]) for each in decisions]
    return hashlib.sha256(np.concatenate(columns, 1).tobytes()).hexdigest()


def _before_any(decisions: list[Decisions], history: History) -> Ints:
    """The rows up to the first decision, which stand in for a training period: [1, symbol, 2]."""
    first = history.column("time")[[each.row[0] for each in decisions]].min()
    counts = [np.searchsorted(bars.time, first) for bars in history.symbols]
    return np.column_stack([history.offsets[:-1], history.offsets[:-1] + counts])[None]
