"""Keeping a result: in its folder, in MLflow and on the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from foxhunt_lit import terminal
from foxhunt_lit.data.bars import YEAR, History, iso
from foxhunt_lit.data.overview import overview
from foxhunt_lit.evaluation.effective_tries import sketch
from foxhunt_lit.evaluation.reason import duration
from foxhunt_lit.evaluation.significance import detectable_sharpe
from foxhunt_lit.evaluation.wording import headline
from foxhunt_lit.experiment.folder import RunFolder, write_json, write_parquet, write_text
from foxhunt_lit.migrations.results import old_arithmetic_warnings
from foxhunt_lit.report.run import run_report
from foxhunt_lit.report.terminal_summary import show_results
from foxhunt_lit.tracking.store import STORE_FAILURES, TrackedRun

if TYPE_CHECKING:
    from foxhunt_lit.compute.device import Device

VERDICT_METRICS = ("p_value", "trials_counted", "effective_trials", "deflated_sharpe", "alpha", "beta")


@dataclass(frozen=True)
class Outcome:
    """A finished run or backtest: its summary, its folder, and the address of the MLflow store that has it."""

    summary: Mapping[str, Any]
    folder: RunFolder
    tracking_uri: str


@contextmanager
def ending(run: TrackedRun) -> Iterator[TrackedRun]:
    """Leaves the run with its true status, however the block ends."""
    try:
        yield run
    except BaseException as error:
        # If the store has failed too, the first failure is the one to report.
        with suppress(*STORE_FAILURES):
            run.end("FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    run.end("FINISHED")


def announce_data(history: History, warnings: Sequence[str] | None = None) -> None:
    """Says which bars were read. `warnings` are the data's, if they have been worked out already."""
    symbols = history.symbols[0].symbol if len(history.symbols) == 1 else f"{len(history.symbols)} symbols"
    first, last = (iso(time)[:10] for time in history.timeline[[0, -1]])
    terminal.say("data", f"{symbols}, {history.offsets[-1]:,} bars from {first} to {last}")
    for warning in overview(history)["warnings"] if warnings is None else warnings:
        terminal.warn(warning)


def announce_test(first: int, last: int) -> None:
    """Says how long the test from time `first` to `last` is, and the lowest Sharpe ratio that it can detect."""
    years = (last - first) / YEAR
    terminal.say(
        "test",
        f"{duration(years)}, in which a Sharpe ratio under {detectable_sharpe(years):.2g} cannot be told from luck",
    )


def announce_device(device: "Device") -> None:
    """Says which device is used, with any warnings about it."""
    terminal.say("device", f"{device.accelerator} ({device.name})")
    for warning in device.warnings:
        terminal.warn(warning)


def keep(summary: Mapping[str, Any], tables: Mapping[str, pa.Table], folder: RunFolder, run: TrackedRun) -> None:
    """Writes a result's tables, report and summary into `folder`, and logs them to the MLflow `run`."""
    # Arrow writes without Python's lock, so the other files are made while a large ledger is being written.
    with ThreadPoolExecutor(2) as writers:
        written = writers.map(write_parquet, map(folder.table, tables), tables.values())
        report = run_report(summary, tables)
        list(written)
    write_text(folder.report, report)
    if "returns" in tables:
        time, net, excess = (tables["returns"][name] for name in ("timestamp", "net", "excess"))
        run.set_tags({"try.returns": sketch(time.cast(pa.int64()).to_numpy(), net.to_numpy(), excess.to_numpy())})
    log_summary(summary, run)
    run.attach(folder.config, folder.report, *map(folder.table, tables))
    # The summary marks the run as finished, so it comes after the slow steps.
    write_json(folder.summary, summary)
    run.attach(folder.summary)


def log_summary(summary: Mapping[str, Any], run: TrackedRun) -> None:
    """Logs a summary's figures as metrics of the MLflow `run`, and its verdict as tags."""
    metrics = forecast_metrics(summary["forecast"]) if "forecast" in summary else {}
    if summary["test"] is not None:
        groups = {"test": summary["test"], **summary["baselines"]}
        groups |= {f"fold_{fold['fold']}/test": fold["test"] for fold in summary["folds"]}
        metrics |= {f"{group}/{name}": figures[name] for group, figures in groups.items() for name in summary["test"]}
    metrics |= {f"regime/{each['regime']}/net": each["net"] for each in summary.get("regimes", [])}
    tags = {"test.first_ts": summary["folds"][0]["test"]["first_ts"]}
    if verdict := summary["verdict"]:
        metrics |= {f"verdict/{name}": verdict.get(name) for name in VERDICT_METRICS}
        tags |= {
            "verdict": verdict["label"],
            "verdict.headline": headline(verdict),
            "verdict.reason": verdict["reason"],
        }
        tags["verdict.doubts"] = "\n".join(verdict.get("doubts", ())) or "none"
    metrics |= {f"orders/{name}": count for name, count in (summary.get("orders") or {}).items()}
    if "ensemble" in summary:
        metrics["test/disagreement"] = summary["ensemble"]["disagreement"]
    if warnings := [*old_arithmetic_warnings(summary), *summary["warnings"]]:
        tags["warnings"] = "\n".join(warnings)
    run.log_result(metrics | {"time/steps_per_second": summary["timing"].get("steps_per_second")}, tags)


def forecast_metrics(forecast: Mapping[str, Any]) -> dict[str, float | None]:
    """A summary's `forecast` figures, under their names in MLflow."""
    groups = {"test": forecast["test"], "test/no_skill": forecast["no_skill"]}
    # Only a panel has these.
    if "decay" in forecast:
        decay = product(forecast["decay"], ("ic", "rank_ic"))
        groups["test/decay"] = {f"{name}_{each['horizon']}": each[name] for each, name in decay}
        for each in forecast["horizons"]:
            fifths = {f"quantile_{group}": mean for group, mean in enumerate(each["quantile_returns"], 1)}
            groups[f"test/horizon_{each['horizon']}"] = {
                name: each["test"][name] for name in ("ic", "rank_ic")
            } | fifths
    return {f"{group}/{name}": value for group, figures in groups.items() for name, value in figures.items()}


def show(outcome: Outcome) -> None:
    """Prints a result, and where its files are."""
    folder, uri = outcome.folder, outcome.tracking_uri
    show_results(outcome.summary)
    terminal.say("files", str(folder.path), terminal.out)
    if folder.report.exists():
        terminal.say("report", str(folder.report), terminal.out)
    terminal.say("mlflow", f"{uri}; open it with `foxhunt ui`", terminal.out)
