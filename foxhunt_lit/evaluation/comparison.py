"""Several runs on their common period: their figures, paired tests, and which cannot be told from the best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foxhunt_lit.data.bars import Floats, Ints, iso
from foxhunt_lit.errors import InputError
from foxhunt_lit.evaluation import significance
from foxhunt_lit.evaluation.metrics import performance
from foxhunt_lit.evaluation.old_results import has_old_arithmetic, old_arithmetic
from foxhunt_lit.evaluation.significance import LEVEL
from foxhunt_lit.evaluation.wording import Grid, Line, Summary, figure, main_figures
from foxhunt_lit.notices import a_few

# One run that never lets go of its position must not leave the others with no test.
ENOUGH_BLOCKS = 50


@dataclass(frozen=True)
class Entrant:
    name: str
    summary: Summary
    time: Ints
    net: Floats


def on_common_period(entrants: Sequence[Entrant]) -> list[Entrant]:
    first, last = max(each.time[0] for each in entrants), min(each.time[-1] for each in entrants)
    rows = [(each.time >= first) & (each.time <= last) for each in entrants]
    if min(each.sum() for each in rows) < ENOUGH_BLOCKS:
        spans = "; ".join(
            f"{each.name} from {iso(each.time[0])[:16]} to {iso(each.time[-1])[:16]}" for each in entrants
        )
        raise InputError(
            f"these runs have no common period of {ENOUGH_BLOCKS} bars: {spans}.\nCompare runs whose tests overlap."
        )
    return [replace(each, time=each.time[own], net=each.net[own]) for each, own in zip(entrants, rows, strict=True)]


def compare(entrants: Sequence[Entrant]) -> dict[str, Any]:
    """Of entrants on one period. The best has the highest compounded return."""
    sums = _in_blocks(entrants)
    best, kept = int(sums.sum(0).argmax()), np.array([each.net.min() > -1 for each in entrants])
    # Ruin is one outlier, which a test would put down to luck.
    kept[best] = True
    kept[kept] = _confidence_set(sums[:, kept])
    tests = [significance.mean_test(sums[:, best] - own) for own in sums.T]
    runs = [
        {
            "run": each.name,
            "model": each.summary["model"],
            **performance(each.net, each.summary["data"]["bars_per_year"]),
            "p_value": None if index == best else min(2 * min(tests[index].above, tests[index].below), 1.0),
            "in_confidence_set": bool(kept[index]),
            "verdict": (each.summary["verdict"] or {}).get("label"),
            "old_arithmetic": has_old_arithmetic(each.summary),
        }
        for index, each in enumerate(entrants)
    ]
    differing = {
        "were not run on the same bars": [each.summary["data"]["fingerprint"] for each in entrants],
        "did not pay the same costs": [[_rates(costs) for costs in each.summary["costs"]] for each in entrants],
    }
    warnings = [f"these runs {problem}." for problem, own in differing.items() if own.count(own[0]) < len(own)]
    if old := [run["run"] for run in runs if run["old_arithmetic"]]:
        warnings.insert(0, f"{old_arithmetic(f'the figures of {a_few(old)}')} Run them again for true ones.")
    return {
        "first_ts": iso(min(each.time[0] for each in entrants)),
        "last_ts": iso(max(each.time[-1] for each in entrants)),
        "best": entrants[best].name,
        "runs": [runs[index] for index in np.argsort(-sums.sum(0), kind="stable")],
        "warnings": warnings,
    }


def _rates(costs: Summary) -> dict[str, Any]:
    return {
        key: value
        for key, value in costs.items()
        if value and key.startswith(("fee", "maker", "half_s", "slip", "carry"))
    }


def _in_blocks(entrants: Sequence[Entrant]) -> Floats:
    """Summed log returns over the same stretches of time, whatever each run's bar size: [block, run]."""
    counts = [
        significance.block_count(len(each.net), (each.summary["verdict"] or {}).get("holding_bars", 0))
        for each in entrants
    ]
    coarsest = min((each.time for each in entrants), key=len)
    blocks = max(min(counts), ENOUGH_BLOCKS)
    edges = coarsest[np.arange(1, blocks) * len(coarsest) // blocks]
    return np.column_stack(
        [
            np.bincount(np.searchsorted(edges, each.time, "right"), np.log((1 + each.net).clip(min=1e-300)), blocks)
            for each in entrants
        ]
    )


def _confidence_set(sums: Floats) -> np.ndarray:
    """Which runs are in the model confidence set (Hansen, Lunde and Nason 2011). Equal runs stand or fall together."""
    from arch.bootstrap import MCS

    distinct, which = np.unique(sums, axis=1, return_inverse=True)
    if distinct.shape[1] == 1:
        return np.ones(len(which), bool)
    # The sums are blocks already.
    test = MCS(-distinct, LEVEL, reps=2000, block_size=1, bootstrap="circular", seed=0)
    test.compute()
    return np.array([each in test.included for each in which])


def comparison_grid(comparison: Summary) -> Grid:
    headings = ["run", "model", "own verdict", "return", "Sharpe", "max DD", "p against\nthe best", "among\nthe best"]
    rows = [
        [
            run["run"] + " (old arithmetic)" * run["old_arithmetic"],
            run["model"],
            run["verdict"] or "n/a",
            *main_figures(run),
            figure(run["p_value"], ".2g"),
            "yes" if run["in_confidence_set"] else "no",
        ]
        for run in comparison["runs"]
    ]
    return Grid(headings, rows, left=3)


def comparison_lines(comparison: Summary) -> list[Line]:
    kept = [run["run"] for run in comparison["runs"] if run["in_confidence_set"]]
    finding = f"{', '.join(kept)} cannot be told apart" if len(kept) > 1 else f"{kept[0]} earned more than the rest"
    period = " to ".join(comparison[end][:16].replace("T", " ") for end in ("first_ts", "last_ts"))
    return [("finding", f"{finding}, at 5%. Being the best of these is not an edge."), ("period", f"{period} UTC")]
