"""Hours, carry, real spreads and weights."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch

from foxhunt_lit import Folds, InputError, Market, Synthetic, WalkForward
from foxhunt_lit.data.bars import YEAR, History
from foxhunt_lit.evaluation.metrics import PortfolioReturns
from foxhunt_lit.market.account import run_account, run_accounts
from foxhunt_lit.market.actions import Decisions
from foxhunt_lit.market.environment import MarketEnvironment
from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.market.protocol import Member
from tests.making import FREE, QUICK, account_of, bars_closing, read_run, table_of

NEW_YORK = {"timezone": "America/New_York"}
CASH = NEW_YORK | {"session": "09:30-16:00"}


def market(**changes):
    return Market(**FREE.model_dump() | changes)


def bars_at(*local_times):
    times = pd.DatetimeIndex(local_times, tz="America/New_York").as_unit("ns").asi8
    return replace(bars_closing(100.0 + np.arange(len(times))), time=times)


def half_hours(day, first, last):
    return list(pd.date_range(f"{day} {first}", f"{day} {last}", freq="30min"))


@pytest.mark.parametrize("day", ["2024-03-08", "2024-03-11"])
def test_nothing_fills_outside_the_session_on_either_side_of_a_clock_change(day):
    account = account_of(bars_at(*half_hours(day, "08:30", "16:30")), np.linspace(0.1, 1, 16), market(**CASH))
    assert (~np.isnan(account.fill_price)).tolist() == [False, *[True] * 13, False, False]


def test_a_position_is_closed_in_the_sessions_last_bar_by_the_clock():
    bars = bars_at(*half_hours("2024-01-02", "14:30", "16:30"), *half_hours("2024-01-03", "09:30", "10:00"))
    account = account_of(bars, [1] * 6, market(**CASH, flat_at_close=True), order="ioc")
    assert account.holding.tolist() == account.target.tolist() == [1, 0, 0, 0, 1, 1]


def test_a_day_that_ends_early_is_not_foreseen():
    bars = bars_at(*half_hours("2024-07-03", "11:30", "12:30"), *half_hours("2024-07-05", "09:30", "10:00"))
    assert account_of(bars, [1] * 4, market(**CASH, flat_at_close=True)).holding.all()


def test_the_fx_preset_has_no_fills_round_the_rollover(foxhunt):
    bars = bars_at(*pd.date_range("2024-07-01 16:45", periods=8, freq="5min"))
    pq.write_table(table := table_of(bars), "bars.parquet")
    pq.write_table(table.select(["timestamp"]).append_column("target", [np.linspace(0.1, 1, 8)]), "mine.parquet")
    assert foxhunt("backtest", "bars.parquet", "mine.parquet", "--out", "run", "market=fx")[0] == 0
    assert read_run("run")[1]["fill_price"].is_valid().to_pylist() == [True, False, False, False, False, True, True]


def test_a_model_is_held_to_the_hours_and_buy_and_hold_is_not(foxhunt):
    hours = ["market.session=22:00-06:00", "market.flat_at_close=true", "market.no_fills=[01:00-02:00]"]
    status, _, error = foxhunt("train", "data=synthetic", "data.bars=2000", *QUICK, *hours, "out=run")
    assert status == 0, error
    summary, ledger = read_run("run")
    hour, ledger = ledger.to_pandas()["timestamp"].dt.hour, ledger.to_pandas()
    assert ledger["holding"].any()
    assert not ledger["exposure"][hour.between(6, 21)].any()
    assert ledger["fill_price"][hour == 1].isna().all()
    assert summary["baselines"]["buy_and_hold"]["turnover"] == 1


@pytest.mark.parametrize(("target", "rate"), [(1, 0.05), (-1, 0.2)])
def test_carry_is_charged_for_the_time_elapsed(target, rate):
    bars = bars_at("2024-01-04", "2024-01-05", "2024-01-08")
    bars = replace(bars_closing([100] * 3), time=bars.time)
    account = account_of(bars, [target] * 2, market(carry_long=0.05, carry_short=0.2))
    assert account.cost == pytest.approx(-account.net)
    assert account.cost == pytest.approx([0, rate * np.diff(bars.time)[1] / YEAR])


def test_longs_pay_a_funding_column_and_shorts_get_it(foxhunt):
    rows = [f"2024-01-0{day},100,100,100,100,{paid}" for day, paid in enumerate(["", "0.5", "0.001", ""], 1)]
    Path("perp.csv").write_text("\n".join(["date,open,high,low,close,rate", *rows]))
    Path("mine.csv").write_text("date,seed,target\n2024-01-01,0,1\n2024-01-01,1,-1")
    free = [f"market.{key}_bps=0" for key in ("fee", "half_spread", "slippage")]
    assert foxhunt("backtest", "perp.csv", "mine.csv", "--out", "run", "data.columns.funding=rate", *free)[0] == 0
    assert read_run("run")[1]["net"].to_pylist() == pytest.approx([0, -0.001, 0, 0, 0.001, 0])


def test_a_book_charges_the_spread_that_it_showed_at_the_decision():
    book = np.array([[[100 - half, 100 + half, 1, 1]] for half in (0.1, 0.3, 0.7)])
    bars = replace(bars_closing([100] * 3), book=book)
    assert account_of(bars, [1, 0], market(half_spread_bps=None)).fill_price == pytest.approx([100.1, 99.7])
    assert account_of(bars, [1, 0], market(half_spread_bps=1)).fill_price == pytest.approx([100.01, 99.99])


def two_symbols():
    calm, wild = (Synthetic(bars=1500, volatility_bps=size, seed=size).load().symbols[0] for size in (10, 30))
    return History(
        (replace(calm, symbol="CALM"), replace(wild, symbol="WILD")[np.flatnonzero(np.arange(1500) % 50 < 49)])
    )


def test_weights_are_the_users_or_by_inverse_volatility_in_training_alone():
    history = two_symbols()
    training = WalkForward(history, Folds(count=1)).rows["train"]

    def weights(history, choice):
        return FillModel(history, market(weights=choice), training=training).weights[0].tolist()

    assert weights(history, {"CALM": 1, "WILD": 3}) == [0.5, 1.5]
    assert weights(history, "inverse_volatility") == pytest.approx([1.5, 0.5], abs=0.1)
    calm, wild = history.symbols
    later = replace(calm, close=np.where(np.arange(1500) < 800, calm.close, calm.close**1.5))
    assert weights(History((later, wild)), "inverse_volatility") == weights(history, "inverse_volatility")
    with pytest.raises(InputError, match="none for WILD"):
        weights(history, {"CALM": 1})


@pytest.mark.parametrize(
    "sizing", [{}, {"contracts": 2, "capital": 500.0, "multiplier": 2.0, "fee_per_contract": 0.01}]
)
def test_training_validation_and_the_ledger_agree_under_every_rule(sizing):
    random = np.random.default_rng(0)
    marked = [
        replace(bars, funding=random.normal(0, 1e-4, len(bars)), roll=1.0 * (random.random(len(bars)) < 0.05))
        for bars in two_symbols().symbols
    ]
    rules = {
        "session": "03:00-20:00",
        "flat_at_close": True,
        "no_fills": "08:00-09:00",
        "carry_long": 3.0,
        "carry_short": 9.0,
    }
    data = WalkForward(History(tuple(marked)), Folds(count=1, validation=400))
    world = MarketEnvironment(data, Market(**rules, **sizing, weights="inverse_volatility"), [Member(0, 0, 0)], "all")
    length, made = world.padded_rows["validation"].length, []
    actions = torch.tensor(random.integers(0, [5, 3, 3], (2, length, 3)))
    for symbol, (start, stop) in enumerate(data.rows["validation"][0]):
        target, order, urgency = actions[symbol, : stop - start].numpy().T
        rows = np.arange(start, stop)
        made.append(Decisions(0, symbol, rows, 0 * rows, world.holdings.numpy()[target], order, urgency))
        state, rewards = torch.tensor([[[start, stop, world.flat, 0]]], dtype=torch.float64), []
        for action in actions[symbol, : stop - start]:
            state, reward, *_ = world.step(state, action[None, None])
            rewards.append(float(reward))
        np.testing.assert_allclose(rewards, run_account(world.fill_model.on_host, made[-1]).net, atol=1e-14)
    scores, expected = (
        world.score(actions[None, :, :, None].expand(-1, -1, -1, 5, -1)),
        PortfolioReturns.of(run_accounts(world.fill_model.on_host, made)).metrics(world.bars_per_year),
    )
    assert {name: float(score) for name, score in scores.items()} == pytest.approx(
        {name: expected[name] for name in scores}
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("market.session=9-16", "such as 09:30-16:00"),
        ("market.flat_at_close=true", "needs a market.session"),
        ("market.session=09:30-16:00", "needs bars shorter than a day"),
        ("market.weights.SPY=1", "names SPY"),
    ],
)
def test_rules_that_cannot_hold_are_refused(foxhunt, settings, message):
    status, _, error = foxhunt("train", settings)
    assert (status, message in error) == (2, True), error
