from pathlib import Path

import pytest

from tests.making import read_run, tracked_runs

BARS = """date,open,high,low,close,volume
2024-01-01,100,101,99,100,10
2024-01-02,102,104,99.5,103,10
2024-01-03,103,103.5,100,101,10
2024-01-04,101,101,101,101,0
2024-01-05,100,102,98,99,10
"""
COSTS = "fee_bps=10 maker_fee_bps=2 half_spread_bps=5 slippage_bps=4 tick_size=0"


@pytest.fixture
def backtest(foxhunt):
    def run(*lines):
        Path("X.csv").write_text(BARS)
        Path("decisions.csv").write_text("\n".join(lines))
        return foxhunt(
            "backtest", "X.csv", "decisions.csv", "--out", "run", *(f"market.{each}" for each in COSTS.split())
        )

    return run


def test_the_worked_sequence(backtest):
    status, out, _ = backtest("timestamp,target", "2024-01-01,1", "2024-01-02,-1", "2024-01-03,0.5", "2024-01-04,0.5")
    summary, ledger = read_run("run")
    assert status == 0
    assert "assumed" not in out
    assert ledger["net"].to_pylist() == pytest.approx([0.0080610820, 0.0155779447, 0, 0.0018510556], abs=1e-10)
    assert ledger["fill_price"].is_null().to_pylist() == [False, False, True, False]
    assert str(ledger["timestamp"][0]) == "2024-01-02 00:00:00+00:00"
    assert tracked_runs()[1][0].data.metrics["test/total_return"] == summary["test"]["total_return"]


def test_an_unfilled_order_lapses_and_a_filled_one_is_held_to_the_end(backtest):
    backtest("timestamp,seed,target,order,urgency", "2024-01-01,1,0.3,ioc,patient", "2024-01-01,2,0.3,Limit,aggressive")
    assert read_run("run")[1]["holding"].to_pylist() == [0] * 4 + [0.3] * 4


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["timestamp,target", "2024-01-01 12:00,1"], "line 2: X has no bar at 2024-01-01T12:00"),
        (["timestamp,target", "2024-01-01,1", "2024-01-01,0"], "line 2 and line 3: two decisions"),
        (["timestamp,target", "2024-01-01,long"], "line 2: target 'long' is not a usable number"),
        (["timestamp,target,order", "2024-01-01,1,stop"], "order 'stop' is not one of market, limit, ioc"),
        (["timestamp,target,symbol", "2024-01-01,1,Y"], "symbol 'Y' is not among"),
        (["timestamp,target,seed", "2024-01-01,1,0.5"], "not a whole number"),
        (["timestamp,size", "2024-01-01,1"], "no target column"),
        (["timestamp,weight", "2024-01-01,1", "2024-01-02,nan"], "decisions.csv, line 3: weight 'nan' is not a usable"),
        (["timestamp,weight,target", "2024-01-01,1,1"], "line 2: the file has both 'weight' and 'target'"),
        (["timestamp,target", "2024-01-05,1"], "no bar follows"),
    ],
)
def test_bad_decisions_are_refused(backtest, lines, message):
    status, _, err = backtest(*lines)
    assert (status, message in err, Path("run").exists()) == (2, True, False)
