import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from foxhunt_lit import Synthetic
from tests.making import read_run, table_of

BARS, DRIFT = Synthetic(bars=3000, strength=0.4).plant()


def backtest(foxhunt, name, targets, rows=slice(None)):
    pq.write_table(table := table_of(BARS), "bars.parquet")
    pq.write_table(pa.table({"timestamp": table["timestamp"], "target": targets})[rows], "decisions.parquet")
    assert foxhunt("backtest", "bars.parquet", "decisions.parquet", "--out", name)[0] == 0


def test_the_informed_are_told_from_the_rest_but_not_from_each_other(foxhunt):
    stray = np.random.default_rng(0).random(3000)
    backtest(foxhunt, "sharp", np.where(stray < 0.05, 0, np.sign(DRIFT)))
    backtest(foxhunt, "twin", np.where(stray > 0.95, 0, np.sign(DRIFT)), slice(1000, None))
    backtest(foxhunt, "flat", 0 * stray)
    backtest(foxhunt, "idle", 0 * stray)
    backtest(foxhunt, "long", 1 + 0 * stray)
    status, out, _ = foxhunt("compare", "flat", "idle", "long", "sharp", "twin", "--json", "--out", "both.html")
    runs = {run["run"]: run for run in json.loads(out)["runs"]}
    assert (status, {name for name, run in runs.items() if run["in_confidence_set"]}) == (0, {"sharp", "twin"})
    assert runs["flat"]["p_value"] < 0.001 < 0.05 < (runs["sharp"]["p_value"] or runs["twin"]["p_value"])
    common = read_run("sharp")[1]["net"].to_numpy()[1000:]
    assert runs["sharp"]["total_return"] == pytest.approx(np.prod(1 + common) - 1)
    assert "cannot be told apart" in Path("both.html").read_text()

    # As earlier releases left it.
    Path("sharp/returns.parquet").unlink()
    Path("sharp/summary.json").write_text(json.dumps(read_run("sharp")[0] | {"verdict": None}))
    status, out, _ = foxhunt("compare", "sharp", "twin")
    assert (status, f"{runs['sharp']['total_return']:+.1%}" in out) == (0, True)


def test_what_cannot_be_compared_is_refused(foxhunt):
    backtest(foxhunt, "late", np.sign(DRIFT), slice(2000, None))
    assert foxhunt("train", "model=linear", "data=synthetic", "data.bars=1200", "out=early")[0] == 0
    for arguments, cause in [(["early"], "common period"), (["late"], "different runs"), (["none"], "not a run")]:
        status, _, err = foxhunt("compare", "late", *arguments)
        assert (status, cause in err) == (2, True)


def test_a_ruined_run_comes_last_whatever_it_made_before(foxhunt):
    backtest(foxhunt, "steady", np.sign(DRIFT))
    backtest(foxhunt, "reckless", np.sign(DRIFT) * np.where(np.arange(3000) < 2950, 20, -5000))
    runs = json.loads(foxhunt("compare", "reckless", "steady", "--json")[1])["runs"]
    assert [(run["run"], run["in_confidence_set"]) for run in runs] == [("steady", True), ("reckless", False)]


def test_leverage_wins_nothing_and_other_columns_are_the_same_bars(foxhunt):
    noisy = np.sign(DRIFT) * np.where(np.random.default_rng(0).random(3000) < 0.25, -1, 1)
    for name, targets in {"sharp": np.sign(DRIFT) / 2, "levered": 3 * np.sign(DRIFT), "blunt": 20 * noisy}.items():
        backtest(foxhunt, name, targets)
    keys = ["--out", "again", "data.extra_features=[signal]"]
    assert foxhunt("backtest", "bars.parquet", "decisions.parquet", *keys)[0] == 0
    comparison = json.loads(foxhunt("compare", "blunt", "again", "levered", "sharp", "--json")[1])
    runs = {run["run"]: run for run in comparison["runs"]}
    assert runs["blunt"]["total_return"] > runs["sharp"]["total_return"]
    assert {name for name in runs if runs[name]["in_confidence_set"]} == set(list(runs)[:2]) == {"sharp", "levered"}
    assert (comparison["warnings"], comparison["runs"][1]["p_value"] > 0.05) == ([], True)
