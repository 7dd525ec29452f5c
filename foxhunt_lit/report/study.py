"""A study's report: the report of its holdout run, with sections on the trials and on what each setting did."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foxhunt_lit.evaluation.setting_effects import Effect, are_numbers, setting_effect
from foxhunt_lit.evaluation.significance import LEVEL, sidak_correction
from foxhunt_lit.evaluation.wording import Grid, Summary, short
from foxhunt_lit.report import charts
from foxhunt_lit.report.cells import RunTables, cell
from foxhunt_lit.report.page import Section, Table
from foxhunt_lit.report.run import run_report

MOST_TRIALS = 500
# Beside the charts of all the trials, fewer complete ones than this are not worth charts of their own.
FEWEST_CHARTED = 10
MARKERS = {
    "pruned": {"color": "#9aa5b1", "size": 7},
    "complete": {"color": charts.COLOURS[2], "size": 8},
    "winner": {"color": charts.COLOURS[0], "size": 13, "symbol": "star"},
}


@dataclass(frozen=True)
class Trials:
    """A study's trials, with what is needed to rank and draw them."""

    study: Summary
    sign: int
    """1 if a higher score is better, and otherwise -1."""
    log_scaled: Collection[str]

    @property
    def settings(self) -> list[str]:
        return list(dict.fromkeys(key for trial in self.study["trials"] for key in trial["params"]))

    def fate(self, trial: Summary) -> str:
        return "winner" if trial["number"] == self.study["best"]["number"] else trial["state"].lower()


Scored = Sequence[tuple[Summary, float]]


def study_report(study: Summary, maximise: bool, holdout: RunTables, log_scaled: Collection[str] = ()) -> str:
    """The report's HTML. `study` is the contents of study.json, and `log_scaled` names the settings drawn in logs."""
    sections = study_sections(Trials(study, 1 if maximise else -1, log_scaled))
    title = f"Study {study['name']}: trial {study['best']['number']} in the holdout"
    own = {"verdict": study["verdict"], "warnings": [*study["warnings"], *study["holdout"]["warnings"]]}
    return run_report(study["holdout"] | own, holdout, title, tuple(sections))


def study_sections(trials: Trials) -> Iterator[Section]:
    study, objective = trials.study, trials.study["objective"][0]
    complete = [(trial, trial["value"]) for trial in study["trials"] if trial["value"] is not None]
    yield _trials_section(trials, complete)
    if early := study["early"]:
        rung, name = early["rung"], f"validation {early['score']}"
        ended = (trial for trial in study["trials"] if trial["state"] in ("COMPLETE", "PRUNED"))
        scored = [(trial, trial["validation"][rung]) for trial in ended if rung in trial["validation"]]
        note = (
            f"Pruned trials stop early, so here all {len(scored):,} trials are compared by their {name} after {rung} "
            "of the epochs. That shows which settings do well early, and those may not be the ones that end best."
        )
        yield _settings_section("Settings, early in training", note, name, trials, scored, early["importances"])
    if study["importances"] or not early:
        note = f"This is the {objective} of the {len(complete):,} complete trials."
        note += " They are the ones that pruning kept, so they are no fair sample of the settings." * bool(early)
        section = _settings_section("Settings, at the end", note, objective, trials, complete, study["importances"])
        yield replace(section, charts=section.charts[:1]) if early and len(complete) < FEWEST_CHARTED else section


def _trials_section(trials: Trials, complete: Scored) -> Section:
    study, sign, objective = trials.study, trials.sign, trials.study["objective"][0]
    number, value = np.array([(trial["number"], score) for trial, score in complete]).T
    history = {"trial": (number, value), "best so far": (number, sign * np.maximum.accumulate(sign * value))}
    figures = [charts.curves(f"{objective} of the complete trials", history, "trial", dots=["trial"], from_zero=True)]
    figures[0].layout["xaxis"] |= {"range": [-0.5, len(study["trials"]) - 0.5], "zeroline": False}
    figures[0].traces[1] |= {"mode": "lines", "line": {"color": charts.COLOURS[1], "shape": "hv"}}
    rungs = sorted({rung for trial in study["trials"] for rung in trial["validation"]}, key=lambda each: int(each[:-1]))
    if len(rungs) > 1 and study["early"]:
        figures.append(_between_rungs(trials, rungs[0], rungs[-1]))

    def standing(trial: Summary) -> tuple[bool, int, float]:
        """Complete trials come first, and then the others by how far they got."""
        scores = list(trial["validation"].values()) if trial["value"] is None else [trial["value"]]
        return trial["value"] is None, -len(scores), -sign * scores[-1] if scores else 0.0

    keys = trials.settings
    rows = [
        [str(trial["number"]), trial["state"].lower(), short(trial["value"])]
        + [short(trial["validation"].get(rung)) for rung in rungs]
        + [short(trial["params"].get(key)) for key in keys]
        for trial in sorted(study["trials"], key=standing)[:MOST_TRIALS]
    ]
    headings = ["trial", "state", objective, *(f"validation\nat {rung}" for rung in rungs)]
    headings += [key.removeprefix("model.").replace("_", "_\n", 1) for key in keys]
    caution = "A validation score is that of the best epoch so far, so it flatters the trial. " * bool(rungs)
    table = Table("Trials, from the best down", Grid(headings, rows, left=2), f"{caution}trials.csv has every trial.")
    states = ", ".join(f"{n:,} {state}" for state, n in Counter(t["state"].lower() for t in study["trials"]).items())
    note = f"{states}. These figures are from the bars that chose the winner, and flatter it."
    return Section("Trials", note, figures, lines=[("rerun", study["best"]["command"])], tables=[table])


def _between_rungs(trials: Trials, first: str, last: str) -> charts.Chart:
    """Shows whether the score that pruning goes by says anything about later ones."""
    both = [trial for trial in trials.study["trials"] if {first, last} <= trial["validation"].keys()]
    points = [(trial, trial["validation"][first], trial["validation"][last]) for trial in both]
    title = f"Validation {trials.study['early']['score']} at {first} and at {last} of the epochs"
    return _scatter(title, trials, points, charts.value_axis(False, f"at {first}"), f"at {last}")


def _settings_section(
    title: str, note: str, name: str, trials: Trials, scored: Scored, importances: Mapping[str, float]
) -> Section:
    """`name` is what the scores are called."""
    keys = sorted(trials.settings, key=lambda key: -importances.get(key, 0))
    figures = [charts.bars("Importance of each setting", importances, percent=True)] if importances else []
    effects, rows = {}, []
    for key in keys:
        if own := [(trial, trial["params"][key], score) for trial, score in scored if key in trial["params"]]:
            _, values, scores = zip(*own, strict=True)
            effects[key] = len(own), setting_effect(values, trials.sign * np.array(scores))
            figures.append(_along(key, name, trials, own))
    tested = sum(effect is not None for _, effect in effects.values())
    for key, (count, effect) in effects.items():
        rows.append([key, *_effect_cells(effect, tested, trials.sign), cell(importances.get(key), ".0%"), f"{count:,}"])
    note += (
        " Importances add up to 100% even when no setting matters, so go by the test: p is the chance of so clear a "
        f"pattern in any of {tested} settings if none mattered. It misses a peak in the middle of a range."
    )
    headings = ["setting", "scored better when", "rank\ncorrelation", "p", "importance", "trials"]
    return Section(title, note, figures, Grid(headings, rows, left=2))


def _effect_cells(effect: Effect | None, tested: int, sign: int) -> list[str]:
    if effect is None:
        return ["nothing to compare", "", ""]
    p_value = sidak_correction(effect.p_value, tested)
    correlation = "" if effect.correlation is None else f"{sign * effect.correlation:+.2f}"
    return [effect.better if p_value < LEVEL else "no clear pattern", correlation, f"{p_value:.3f}"]


def _along(key: str, name: str, trials: Trials, points: Sequence[tuple[Summary, object, float]]) -> charts.Chart:
    values = [value for _, value, _ in points]
    if not are_numbers(values):
        points = [(trial, charts.as_text(str(value)), score) for trial, value, score in points]
        axis: charts.Spec = {"type": "category", "categoryorder": "category ascending"}
    else:
        axis = charts.value_axis(False) | (charts.LOG_SCALE if key in trials.log_scaled else {})
        axis |= {"tickvals": list(set(values))} if len(set(values)) < 5 else {}
    return replace(_scatter(key, trials, points, axis, name), height=200)


def _scatter(
    title: str, trials: Trials, points: Sequence[tuple[Summary, object, float]], x_axis: charts.Spec, y_title: str
) -> charts.Chart:
    """A point for each trial, marked by what became of it."""
    traces = []
    for fate, marker in MARKERS.items():
        own = sorted((point for point in points if trials.fate(point[0]) == fate), key=lambda point: point[2])
        # Of very many trials, those that are drawn are spread evenly from the lowest score to the highest.
        own = [own[row] for row in np.linspace(0, len(own) - 1, min(len(own), MOST_TRIALS)).round().astype(int)]
        traces.append(
            {
                "name": fate,
                "x": [x for _, x, _ in own],
                "y": charts.numbers([y for _, _, y in own]),
                "customdata": [trial["number"] for trial, _, _ in own],
                "hovertemplate": "trial %{customdata}: %{y} at %{x}<extra></extra>",
                "mode": "markers",
                "marker": marker,
            }
        )
    return charts.Chart(title, traces, {"xaxis": x_axis, "yaxis": charts.value_axis(False, y_title)})
