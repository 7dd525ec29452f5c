"""Charts, as the plain data that plotly.js draws. Their size does not grow with the number of bars."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foxhunt_lit.data.bars import Floats, Ints

MOST_POINTS = 1500
COLOURS = ["#d9480f", "#7b8794", "#1c7ed6", "#1b8a4c", "#9c36b5", "#e0a100", "#0c8599", "#c2255c", "#5c940d", "#364fc7"]


@dataclass(frozen=True)
class Chart:
    title: str
    figure: dict[str, Any]
    wide: bool
    height: int


def _chart(title: str, traces: list[dict[str, Any]], wide: bool = False, height: int = 230, **layout: Any) -> Chart:
    axes = {axis: {"automargin": True, "gridcolor": "#eef0f3", **layout.pop(axis, {})} for axis in ("xaxis", "yaxis")}
    usual = {
        "margin": {"l": 50, "r": 10, "t": 24, "b": 30},
        "colorway": COLOURS,
        "font": {"family": "system-ui, sans-serif", "size": 12},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    }
    return Chart(title, {"data": traces, "layout": usual | axes | layout}, wide, height)


def _text(text: str) -> str:
    # plotly.js reads tags in labels.
    return html.escape(text, quote=False)


def _numbers(values: Sequence[float] | Floats) -> list[float | None]:
    return [float(f"{value:.5g}") if np.isfinite(value) else None for value in values]


def extremes(values: Floats) -> Ints:
    """The rows to draw: both ends, and the lowest and highest of each stretch, so that no drawdown is smoothed away."""
    size = -(-2 * len(values) // MOST_POINTS)
    stretches = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts = size * np.arange(len(stretches))
    return np.unique(np.r_[0, starts + stretches.argmin(1), starts + stretches.argmax(1), len(values) - 1])


def over_time(
    title: str, series: Mapping[str, tuple[Ints, Floats]], folds: Sequence[str] = (), form: str = ".1~%", **options: Any
) -> Chart:
    """`folds` holds the time at which each begins."""
    traces = []
    for name, (time, values) in series.items():
        rows = extremes(values)
        stamps = np.datetime_as_string(time[rows].astype("datetime64[ns]"), "ms").tolist()
        traces.append(
            {"name": _text(name), "x": stamps, "y": _numbers(values[rows]), "mode": "lines", "line": {"width": 1.3}}
        )
    dotted = {
        "type": "line",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"width": 1, "dash": "dot", "color": "#9aa5b1"},
    }
    label = {"textposition": "end", "textangle": 0, "xanchor": "left", "yanchor": "top", "font": {"color": "#7b8794"}}
    shapes = [
        dotted
        | {"x0": start[:19], "x1": start[:19], "label": label | {"text": f"fold {fold}" if len(folds) <= 12 else ""}}
        for fold, start in enumerate(folds)
    ]
    return _chart(title, traces, shapes=shapes, yaxis={"tickformat": form}, hovermode="x", **options)


def curves(title: str, series: Mapping[str, tuple[Any, Any]], along: str, dots: Sequence[str] = ()) -> Chart:
    """The series named in `dots` are not joined up."""
    traces = [
        {
            "name": _text(name),
            "x": _numbers(x),
            "y": _numbers(y),
            "mode": "markers" if name in dots or len(x) < 2 else "lines",
        }
        for name, (x, y) in series.items()
    ]
    return _chart(title, traces, xaxis={"title": {"text": along}})


def bars(title: str, values: Mapping[str, float], form: str = ".3~g") -> Chart:
    trace = {"type": "bar", "orientation": "h", "y": list(map(_text, values)), "x": _numbers(list(values.values()))}
    axes = {"xaxis": {"tickformat": form}, "yaxis": {"type": "category", "autorange": "reversed", "ticksuffix": " "}}
    return _chart(title, [trace], False, max(160, 60 + 22 * len(values)), **axes)


def periods(title: str, spans: Mapping[str, Sequence[tuple[int, str, str]]]) -> Chart:
    """For each kind of period, each fold's number, first time and last time."""
    traces = [
        {
            "name": name,
            "x": [end for _, first, last in own for end in (first[:19], last[:19], None)],
            "y": [f"fold {fold} " for fold, *_ in own for _ in range(3)],
            "mode": "lines",
            "line": {"width": 14, "color": colour},
        }
        for (name, own), colour in zip(spans.items(), ("#cbd2d9", COLOURS[2], COLOURS[0]), strict=True)
    ]
    return _chart(title, traces, True, min(80 + 24 * len(spans["test"]), 800), yaxis={"autorange": "reversed"})


def equity(series: Mapping[str, tuple[Ints, Floats]], folds: Sequence[str] = ()) -> list[Chart]:
    """The return so far and the drawdown, from times and net returns."""
    with np.errstate(divide="ignore", over="ignore"):
        logs = {name: (time, np.log1p(net).cumsum()) for name, (time, net) in series.items()}
        gains = {name: (time, np.expm1(log)) for name, (time, log) in logs.items()}
        falls = {name: (time, np.expm1(log - np.maximum.accumulate(log).clip(0))) for name, (time, log) in logs.items()}
    return [
        over_time("Return after costs", gains, folds, wide=True, height=300),
        over_time("Drawdown", falls, folds, wide=True, height=170, showlegend=False),
    ]
