from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from scipy.stats import expectile

from foxhunt_lit import IQL, Folds, InputError, Market, Synthetic, WalkForward
from foxhunt_lit.data.bars import History
from foxhunt_lit.market.account import run_account
from foxhunt_lit.market.decision_file import read_log
from foxhunt_lit.models.agents.behaviours import simple_behaviours
from tests.making import FREE, ONE_BP, QUICK, TINY, bars_closing, fit, net_return, read_run, small_data

SMALL = ["data=synthetic", "data.bars=1200", "seeds=1", *QUICK]


def write_log(path, bars, targets, first=0, **columns):
    timestamp = pa.array(bars.time[first : first + len(targets)], pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"timestamp": timestamp, "target": np.asarray(targets, float), **columns}), path)
    return path


def random_targets(count, seed=0):
    return np.random.default_rng(seed).choice([-1, -0.5, 0, 0.5, 1], count)


def test_the_value_is_the_expectile_of_the_logged_actions_q(tmp_path):
    """Prices rise steadily and nothing carries over, so an action's Q is its target."""
    bars = bars_closing(100 * 1.001 ** np.arange(3000))
    log = write_log(tmp_path / "log.parquet", bars, targets := random_targets(3000))
    levels = [0.5, 0.7, 0.9]
    model = IQL(log=log, market=FREE, expectile=levels, gamma=0.0, weight_decay=0.0)
    fit(model, WalkForward(History((bars,)), Folds(count=1)), epochs=6)
    values = model.networks.value(model.networks.split(model.weights)[1], model.environment.observe(model.state))
    assert values.mean((1, 2)).tolist() == pytest.approx([expectile(targets[:1470], tau) for tau in levels], abs=0.03)


def test_the_policy_beats_every_behaviour_that_it_learned_from():
    data = WalkForward(Synthetic(bars=10_000, edge="returns", strength=0.3).load(), Folds(count=1))
    model = fit(IQL(market=ONE_BP), data, epochs=5)
    rates = [
        run_account(model.market.fill_model.on_host, each).net.mean()
        for each in simple_behaviours(data, ONE_BP.targets)
    ]
    assert min(rates) < 0 < max(rates) < 0.7 * net_return(model) / 4000


def test_only_a_folds_training_rows_of_the_log_are_used(tmp_path):
    data, targets = small_data(), random_targets(1200)
    (bars,), stop = data.history.symbols, data.rows["train"][0, 0, 1]
    changed = np.r_[targets[: stop - 1], random_targets(1201 - stop, seed=1)]
    first, second = (
        fit(IQL(log=write_log(tmp_path / "log.parquet", bars, each), **TINY), data) for each in (targets, changed)
    )
    assert torch.equal(first.weights[0], second.weights[0])
    assert not torch.equal(first.weights[1], second.weights[1])


def test_its_steps_are_the_logs_own_with_their_order_types(tmp_path):
    data, orders = small_data(), np.random.default_rng(0).choice(["market", "limit", "ioc"], 1200)
    log = write_log(tmp_path / "log.parquet", data.history.symbols[0], random_targets(1200), order=orders)
    model = fit(IQL(log=log, **TINY), data)
    account = run_account(model.market.fill_model.on_host, *read_log(log, data.history))
    step = model.environment.step(model.state, model.reader.action(model.place))
    assert model.actions == "all"
    np.testing.assert_allclose(step.reward, account.net[model.state[..., 0].long() - 1], atol=1e-15)


def test_it_learns_from_an_earlier_runs_ledger_and_says_which_folds_that_leaves_flat(foxhunt):
    assert foxhunt("train", *SMALL, "model.actions=all", "out=first")[0] == 0
    ledger, history = read_run("first")[1].to_pandas(), Synthetic(bars=1200).load()
    (logged,) = read_log(Path("first"), history)
    assert np.array_equal(history.timeline[logged.row], ledger["timestamp"].astype("int64"))
    assert np.array_equal(logged.target, ledger["target"])

    status, _, error = foxhunt("train", "model=iql", "model.log=first", *SMALL, "out=second")
    summary, ledger = read_run("second")
    assert status == 0
    assert summary["log"]["steps_by_fold"] == [0, 0, 100, 220]
    assert "no decision in the training period of fold 1" in error
    assert not ledger.to_pandas().query("fold < 2")["target"].any()

    status, _, error = foxhunt("train", "model=iql", "model.log=first/ledger.parquet", *SMALL, "folds.count=1")
    assert (status, "no decision in any training period" in error) == (2, True)


def test_a_log_that_has_changed_is_refused_on_resuming(foxhunt):
    (bars,) = Synthetic(bars=1200).load().symbols
    write_log("log.parquet", bars, random_targets(1200))
    assert foxhunt("train", "model=iql", "model.log=log.parquet", *SMALL, "out=run")[0] == 0
    Path("run/summary.json").unlink()
    write_log("log.parquet", bars, random_targets(1200, seed=1))
    status, _, error = foxhunt("train", "resume=run")
    assert (status, "log.parquet has changed" in error) == (2, True)


@pytest.mark.parametrize(
    ("targets", "allowed", "message"),
    [([1, 0.3], (-1, 0, 1), "the target 0.3, for the bar at 2020-01-06T00:10"), ([1, 0, 1], (-1, 1), "goes flat")],
)
def test_a_target_that_the_market_lacks_is_refused_and_not_rounded(tmp_path, targets, allowed, message):
    data = small_data()
    log = write_log(tmp_path / "log.parquet", data.history.symbols[0], targets)
    with pytest.raises(InputError, match=message):
        IQL(log=log, market=Market(targets=allowed)).features(data)


def test_a_logs_times_are_read_in_the_bars_zone(tmp_path):
    (tmp_path / "log.csv").write_text("timestamp,target\n2020-01-06 09:05,1\n2020-01-06 09:15,0\n")
    (logged,) = read_log(tmp_path / "log.csv", replace(Synthetic(bars=200).load(), timezone="Asia/Tokyo"))
    assert logged.row.tolist() == [2, 3, 4]


def test_a_log_with_unclear_dates_is_told_how_to_be_saved_and_then_reads(tmp_path):
    days = np.arange("2020-01-01", "2020-01-05", dtype="M8[D]").astype("M8[ns]").astype(int)
    history, log = History((replace(bars_closing([1, 2, 3, 4]), time=days),)), tmp_path / "log.csv"
    log.write_text("timestamp,target\n01/02/2020,1\n01/03/2020,0\n")
    with pytest.raises(InputError, match="Save the log as") as refusal:
        read_log(log, history)
    assert "data." not in str(refusal.value)
    log.write_text("timestamp,target\n2020-01-02 00:00,1\n2020-01-03 00:00,0\n")
    assert read_log(log, history)[0].target.tolist() == [1, 0]
