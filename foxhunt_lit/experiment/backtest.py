"""Pricing the user's own decisions."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foxhunt_lit.compute.allocator import keep_freed_memory
from foxhunt_lit.data.bars import History, Ints
from foxhunt_lit.data.readers.files import BarFiles
from foxhunt_lit.errors import InputError
from foxhunt_lit.evaluation.effective_tries import sketch_of
from foxhunt_lit.evaluation.leaks import leak_warnings
from foxhunt_lit.evaluation.summary import summarise
from foxhunt_lit.evaluation.verdict import Tries
from foxhunt_lit.experiment import record
from foxhunt_lit.experiment.config import (
    Config,
    assumed_costs,
    decisive_reading,
    parse_source,
    resolve_source,
)
from foxhunt_lit.experiment.folder import FORMAT_VERSION, RunFolder, fresh_path, read_stored, require_unused, write_yaml
from foxhunt_lit.market.account import run_accounts
from foxhunt_lit.market.actions import Decisions
from foxhunt_lit.market.decision_file import read_decisions
from foxhunt_lit.market.decision_format import DecisionFormat
from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.market.settings import Market
from foxhunt_lit.migrations.settings import as_when_saved, without_new_defaults
from foxhunt_lit.settings import Settings, build
from foxhunt_lit.tracking.address import Tracking
from foxhunt_lit.tracking.description import command_tags, repeatable
from foxhunt_lit.tracking.names import telling_detail
from foxhunt_lit.tracking.provenance import provenance
from foxhunt_lit.tracking.store import Store
from foxhunt_lit.tracking.tries import count_tries
from foxhunt_lit.tracking.try_tags import try_tags

MOST_SEEDS_SKETCHED = 200


class _Sections(Settings):
    data: Any
    market: Any
    tracking: Any
    decisions: Any = {}


def backtest(
    config: Config,
    given: Iterable[str],
    decisions_file: Path,
    out: Path | None,
    arguments: Sequence[str] = (),
    market_of: Path | None = None,
) -> record.Outcome:
    """Prices a decisions file, and writes the same ledger and summary as a training run.

    `given` holds the keys of `config` that the user set, and `arguments` the same settings as they are typed. With no
    `out`, the folder is a new one under outputs/. `market_of` is a run whose market, and whose way of reading bars,
    apply wherever the user set no key.
    """
    if market_of is not None:
        config, given = _with_market_of(market_of, config, given)
        arguments = [f"--market-of={market_of}", *arguments]
    began, sections = time.perf_counter(), build(_Sections, config, "")
    source, market = parse_source(sections.data), build(Market, sections.market, "market")
    tracking = build(Tracking, sections.tracking, "tracking")
    form = build(DecisionFormat, sections.decisions, "decisions")
    if not isinstance(source, BarFiles):
        raise InputError("a backtest prices decisions on the bars that it is given.\nLeave out data=NAME.")
    if out is not None:
        require_unused(out)
    keep_freed_memory()
    history = source.load(any_sign=market.contracts is not None)
    if not history.has_prices:
        raise InputError(f"{source.path} has no prices, so nothing can be traded.\nName them: data.columns.close=NAME.")
    decisions, warnings = read_decisions(decisions_file, history, source, form)
    fill_model = FillModel(history, market, training=_before_any(decisions, history))
    attempt = _attempt(decisions, history, market, source)
    accounts = run_accounts(fill_model, decisions)
    del decisions
    settings = {
        "decisions": str(decisions_file.absolute()),
        **({"decisions_format": own} if (own := form.model_dump(exclude_defaults=True)) else {}),
        "data": resolve_source(source),
        "market": market.model_dump(mode="json"),
        "tracking": tracking.model_dump(mode="json"),
    }
    store, detail = Store(tracking), telling_detail(arguments, out)
    name = tracking.run_name or " ".join(["backtest", history.name, decisions_file.stem, *detail])
    typed = [each for each in repeatable(arguments) if not each.startswith("data.path=")]
    command = command_tags(["backtest", str(source.path), str(decisions_file), *typed])
    tags = provenance(history, "backtest", "cpu") | attempt | command
    out = out or fresh_path("backtest")
    # The run is in the store before it counts the others, so that backtests that start together count each other.
    with (
        RunFolder(out).held(new=True) as folder,
        record.ending(store.start(name, settings, tags, numbered=not tracking.run_name)) as run,
    ):
        summary, tables = summarise(accounts, Tries(*count_tries(store, attempt, history, history.timeline[0])))
        summary["warnings"] += [*warnings, *leak_warnings(summary, accounts[0].panel, ())]
        summary = {
            "model": "backtest",
            "device": "cpu",
            **summary,
            "assumed_costs": assumed_costs(market, fill_model.costs, given),
            "timing": {"seconds": time.perf_counter() - began},
        }
        record.announce_data(history, summary["data"]["warnings"])
        write_yaml(folder.config, {"format_version": FORMAT_VERSION, **settings})
        if len(accounts) > 1:
            run.set_tags({"try.seed_returns": " ".join(sketch_of([each]) for each in accounts[:MOST_SEEDS_SKETCHED])})
        # Writing a large result is when memory peaks, and the accounts are no longer needed.
        del accounts, fill_model
        record.keep(summary, tables, folder, run)
    return record.Outcome(summary, folder, store.uri)


def _with_market_of(run: Path, config: Config, given: Iterable[str]) -> tuple[Config, list[str]]:
    """`config` with the market of the run in `run`, and the keys by which that run read its bars.

    The keys in `given` keep the values that they have in `config`. Also returns the keys that now count as given.
    """
    folder, given = RunFolder.finished(run), list(given)
    if "market" in given:
        raise InputError("a backtest takes a run's market or a preset, and not both.\nLeave out market=NAME.")
    stored = read_stored(folder.config)
    stored = as_when_saved(stored, stored) if "model" in stored else stored
    # The run's files and dates chose what it learned from, and only a model reads the user's own columns.
    unused = {"path", "start", "end", *["extra_features"] * stored["data"].get("keep_blanks", True)}
    reading = {key: value for key, value in stored["data"].items() if key not in unused and "path" in stored["data"]}
    merged = {**config, "data": config["data"] | reading, "market": dict(stored["market"])}
    for section, name in {tuple(key.split(".")[:2]) for key in given if key.startswith(("data.", "market."))}:
        merged[section][name] = _overridden(merged[section].get(name), config[section].get(name))
    assumed = read_stored(folder.summary).get("assumed_costs", ())
    return merged, given + [f"market.{key}" for key in stored["market"] if key not in assumed]


def _overridden(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _overridden(old.get(key), value) for key, value in new.items()}


def _attempt(decisions: list[Decisions], history: History, market: Market, source: BarFiles) -> dict[str, str]:
    """The backtest's tags as a try. Each seed in a file can be another strategy, so each counts as a try later."""
    identity = {"decisions": _digest(decisions), **without_new_defaults(market.model_dump(mode="json"), "market.")}
    inputs = decisive_reading(source) | {"as_weights": decisions[0].as_weights}
    tags = try_tags(identity, history, _first_time(decisions, history), None, inputs, decisions)
    seeds = len({each.seed for each in decisions})
    return tags | {"try.seeds": str(seeds)} if seeds > 1 else tags


def _first_time(decisions: list[Decisions], history: History) -> int:
    return int(history.timeline[history.moments[[each.row[0] for each in decisions]].min()])


def _digest(decisions: list[Decisions]) -> str:
    digest = hashlib.sha256(b"weights" if decisions[0].as_weights else b"")
    for part in ("row", "target", "order", "urgency"):
        for each in decisions:
            digest.update(np.ascontiguousarray(getattr(each, part), float).data)
    return digest.hexdigest()


def _before_any(decisions: list[Decisions], history: History) -> Ints:
    """The rows up to the first decision, which stand in for a training period: [1, symbol, 2]."""
    first = _first_time(decisions, history)
    counts = [np.searchsorted(bars.time, first) for bars in history.symbols]
    return np.column_stack([history.offsets[:-1], history.offsets[:-1] + counts])[None]
