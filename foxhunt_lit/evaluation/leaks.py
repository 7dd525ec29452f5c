"""Warns of a result that is too good for a real market, and names the feature most likely to leak the future."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.market.panel import Panel

# This is imported for types only, since a backtest does not need Lightning, which takes seconds to import.
if TYPE_CHECKING:
    from foxhunt_lit.datamodule.walk_forward import WalkForward

# The highest plausible Sharpe ratios, annual and per bar. For daily bars the second is stricter: 4 annualised.
PLAUSIBLE_ANNUAL, PLAUSIBLE_PER_BAR = 10.0, 0.25
MOST_ROWS = 100_000


def leak_warnings(summary: dict[str, Any], panel: Panel, inputs: Sequence["WalkForward"]) -> list[str]:
    """`inputs` holds the data as each model reads it. It is empty for a backtest of the user's own decisions."""
    interval = summary["verdict"]["sharpe_interval"]
    plausible = min(PLAUSIBLE_ANNUAL, PLAUSIBLE_PER_BAR * math.sqrt(summary["data"]["bars_per_year"]))
    if interval is None or interval[0] <= plausible:
        return []
    alarm = f"possible leak: a Sharpe ratio of {summary['test']['sharpe']:.3g} is implausibly good."
    if not inputs:
        return [f"{alarm} Check that each decision is stamped with the last bar that it saw, and not an earlier one."]
    rows = panel.row[:: -(-len(panel) // MOST_ROWS)].copy()
    foresight = {name: value for data in inputs for name, value in _correlations(data, panel.fill_model, rows).items()}
    suspect = max(foresight, key=lambda name: abs(foresight[name]))
    advice = (
        "Check that it was known at its bar's close."
        if suspect.startswith("extra/")
        else "Check the file for stale, smoothed or filled-in prices, and that the costs are real."
    )
    clue = f"whose correlation with the next bar's return is {foresight[suspect]:.2f}"
    return [f"{alarm} The suspect is {suspect}, {clue}. {advice}"]


def _correlations(data: "WalkForward", fill_model: FillModel, rows: np.ndarray) -> dict[str, float]:
    features, later = data.features[rows - 1].cpu().double().numpy(), fill_model.move[rows]
    features, later = features - features.mean(0), later - later.mean()
    lengths = np.linalg.norm(later) * np.linalg.norm(features, axis=0)
    correlations = np.divide(later @ features, lengths, out=np.zeros(len(lengths)), where=lengths > 0)
    return dict(zip(data.feature_names, correlations.tolist(), strict=True))
