"""Pricing the user's own decisions."""

import hashlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from foxhunt_lit.data.bars import History, Ints
from foxhunt_lit.data.readers.files import BarFiles
from foxhunt_lit.errors import InputError
from foxhunt_lit.evaluation.leaks import leak_warnings
from foxhunt_lit.evaluation.summary import summarise
from foxhunt_lit.experiment import record
from foxhunt_lit.experiment.config import Config, assumed_costs, parse_source, resolve_source, without_new_defaults
from foxhunt_lit.experiment.folder import FORMAT_VERSION, RunFolder, require_unused, write_yaml
from foxhunt_lit.market.account import run_accounts
from foxhunt_lit.market.actions import Decisions
from foxhunt_lit.market.costs import Market
from foxhunt_lit.market.decision_file import read_decisions
from foxhunt_lit.market.fills import Tape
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
    if not history.has_prices:
        raise InputError(f"{source.path} has no prices, so nothing can be traded.\nName them: data.columns.close=NAME.")
    decisions, warnings = read_decisions(decisions_file, history, source)
    identity = {"decisions": _digest(decisions), **without_new_defaults(market.model_dump(mode="json"), "market.")}
    tape = Tape(history, market, training=_before_any(decisions, history))
    accounts = run_accounts(tape, decisions)
    panel = accounts[0].panel
    del decisions
    store, attempt = Store(tracking), try_tags(identity, history, int(panel.period_time[0]))
    summary, tables = summarise(accounts, count_tries(store, attempt, history, history.timeline[0]))
    summary["warnings"] += [*warnings, *leak_warnings(summary, panel, ())]
    summary = {
        "model": "backtest",
        "device": "cpu",
        **summary,
        "assumed_costs": assumed_costs(market, tape.costs, given),
        "timing": {"seconds": time.perf_counter() - began},
    }

    settings = {
        "decisions": str(decisions_file.absolute()),
        "data": resolve_source(source),
        "market": market.model_dump(mode="json"),
        "tracking": tracking.model_dump(mode="json"),
    }
    name, tags = tracking.run_name or f"backtest {history.name}", provenance(history, "backtest", "cpu") | attempt
    with RunFolder(out).held(new=True) as folder, record.ending(store.start(name, settings, tags)) as run:
        record.announce_data(history, summary["data"]["warnings"])
        write_yaml(folder.config, {"format_version": FORMAT_VERSION, **settings})
        record.keep(summary, tables, folder, run)
    record.show(summary, folder, store.uri)
    return summary


def _digest(decisions: list[Decisions]) -> str:
    digest = hashlib.sha256(b"weights" if decisions[0].as_weights else b"")
    for part in ("row", "target", "order", "urgency"):
        for each in decisions:
            digest.update(np.ascontiguousarray(getattr(each, part), float).data)
    return digest.hexdigest()


def _before_any(decisions: list[Decisions], history: History) -> Ints:
    """The rows up to the first decision, which stand in for a training period: [1, symbol, 2]."""
    first = history.timeline[history.moments[[each.row[0] for each in decisions]].min()]
    counts = [np.searchsorted(bars.time, first) for bars in history.symbols]
    return np.column_stack([history.offsets[:-1], history.offsets[:-1] + counts])[None]
