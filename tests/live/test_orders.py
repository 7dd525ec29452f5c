"""`orders`, replayed day by day against the ledger, and given what a fund would give it."""

import copy
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foxhunt_lit as fx
from foxhunt_lit import InputError, Predictor, Synthetic
from foxhunt_lit.live.orders.due import orders_due
from foxhunt_lit.live.orders.settings import OrderSettings
from foxhunt_lit.live.saved_run import SavedRun
from tests.live.replay import Broker, contracts_of, equity_of, values_in
from tests.live.test_weights import ragged_panel
from tests.making import TINY, table_of

# Netting the seeds saves costs that the ledger pays, so the share book's equity can be compared only without any.
FREE = {f"market.{key}": 0 for key in ("fee_bps", "half_spread_bps", "slippage_bps", "tick_size")}
AGENT = {f"model.{key}": value for key, value in TINY.items()} | {"trainer.max_epochs": 1, "trainer.accelerator": "cpu"}
CAPITAL = 1e7


def futures_bars():
    """Two roots, each of which rolls twice in the last 30 days."""
    series = Synthetic(bars=400, symbols=2, bar_size="1d", strength=0.5, volatility_bps=100).load().symbols
    frames = [table_of(each).to_pandas() for each in series]
    scaled = [each.assign(**each[["open", "high", "low", "close"]] * 40) for each in frames]
    roots = [contracts_of(scaled[0], "ES", [200, 382, 396]), contracts_of(scaled[1], "NQ", [150, 378, 391])]
    return pd.concat(roots).sort_values(["timestamp", "symbol"], ignore_index=True)


class Run:
    """A trained run, its bars, and its orders on any day."""

    def __init__(self, folder, bars, model, settings):
        bars.to_parquet(folder / "bars.parquet")
        folds = {"folds.count": 2, "folds.test": 30, "folds.validation": 100, "data.extra_features": ["signal"]}
        with chdir(folder):
            result = fx.train("bars.parquet", model, folds | settings, out="run")
        self.folder, self.file, self.bars, self.ledger = result.folder, folder / "bars.parquet", bars, result.ledger
        self.saved, self.days = SavedRun(self.folder), sorted(bars["timestamp"].unique())[-31:]

    def orders(self, day=-1, positions=None, bars=None, instruments=None, **settings):
        chosen = OrderSettings(**{"capital": CAPITAL, "as_of": self.days[day]} | settings)
        return orders_due(self.saved, self.file if bars is None else bars, chosen, positions, instruments).table


@pytest.fixture(scope="module")
def train(tmp_path_factory, empty_store):
    def trained(bars, model, settings):
        (folder := tmp_path_factory.mktemp("orders")).joinpath("mlflow.db").write_bytes(empty_store)
        return Run(folder, bars, model, settings)

    return trained


@pytest.fixture(scope="module")
def shares(train):
    """A long-short book of two seeds that disagree, which rebalances every third day."""
    panel = {"data.columns.universe": "member", "portfolio": "long_short", "portfolio.rebalance": 3, "seeds": 2}
    trees = {"model.n_estimators": 10, "model.min_child_samples": 20, "model.colsample_bytree": 0.2}
    return train(ragged_panel(), "lightgbm", FREE | panel | trees)


@pytest.fixture(scope="module")
def futures(train):
    """A forecaster that trades whole contracts by the band."""
    return train(futures_bars(), "linear", {"market": "es", "market.contracts": 8, "model.evidence": 0})


def after(orders, positions=None):
    return (positions or {}) | dict(zip(orders["symbol"], orders["new_position"], strict=True))


def replay_shares(run, tolerance=2e-4):
    """The orders of each day, after checking that they leave the ledger's number of shares and its equity."""
    broker, days, made = Broker(run.bars, 0.0), run.days, []
    expected = (values_in(run.ledger, CAPITAL) / broker.closes).ffill().fillna(0)
    equity = equity_of(run.ledger, CAPITAL).sum(axis=1)
    broker.units |= expected.loc[days[0]].round().to_dict()
    broker.cash = equity[days[0]] - broker.equity(days[0])
    last_days = run.bars.groupby("symbol")["timestamp"].max()
    for index, day in enumerate(days[1:]):
        made.append(run.orders(index, broker.positions(), capital=broker.equity(days[index])))
        broker.fill(made[-1], day)
        for delisted in last_days.index[(last_days == day) & (day < days[-1])]:
            broker.trade(delisted, -broker.units[delisted], broker.closes.at[day, delisted])
        held = pd.Series(broker.units)
        np.testing.assert_allclose(held, expected.loc[day, held.index], atol=1, rtol=tolerance, err_msg=str(day))
    assert broker.equity(days[-1]) == pytest.approx(equity[days[-1]], rel=tolerance / 10)
    return pd.concat(made)


def test_replaying_a_long_short_share_book_gives_the_ledgers_positions(shares):
    orders = replay_shares(shares)
    assert len(orders) > 30
    assert orders["new_position"].min() < -1000 < 1000 < orders["new_position"].max()


def test_replaying_targets_follows_their_allocations_as_symbols_enter_and_leave(train):
    # The one fold's account starts flat, with the bar before the 30 that are replayed.
    settings = {"data.columns.universe": "member", "market.weights": "inverse_volatility", "model.evidence": 0}
    run = train(
        ragged_panel().query("symbol != 'S2'"), "linear", FREE | settings | {"folds.count": 1, "folds.test": 31}
    )
    # The volatilities are measured again from the training period's dates, which can differ from its rows by a bar.
    assert (replay_shares(run, 2e-3)["reason"] == "signal").sum() > 15


def replay_contracts(run, capital=None):
    """The orders of each day, after checking that they leave the ledger's number of contracts in the front one."""
    broker, made = Broker(run.bars, 0.0, multiplier=50), []
    values, equity = values_in(run.ledger, 600_000), equity_of(run.ledger, 600_000).sum(axis=1)
    busiest = run.bars.sort_values("volume", kind="stable").groupby(["timestamp", run.bars["symbol"].str[:2]])["symbol"]
    front = busiest.last().unstack().shift()

    def expected(day):
        return {name: values.at[day, root] / 50 / broker.closes.at[day, name] for root, name in front.loc[day].items()}

    broker.units |= {name: round(units) for name, units in expected(run.days[0]).items()}
    for index, day in enumerate(run.days[1:]):
        made.append(run.orders(index, broker.positions(), capital=capital or equity[run.days[index]]))
        broker.fill(made[-1], day)
        assert broker.positions().keys() <= expected(day).keys()
        for name, units in expected(day).items():
            assert abs(broker.units[name] - units) < 0.51, (day, name)
    return pd.concat(made)


def test_replaying_futures_in_contracts_gives_the_ledgers_positions_through_rolls(futures):
    orders = replay_contracts(futures, 600_000)
    rolls = orders[orders["reason"] == "roll"]
    assert rolls.groupby("timestamp").size().tolist() == [2] * 4
    assert set(orders["reason"]) <= {"roll", "signal"}
    assert orders["quantity"].dtype == np.int64


def test_a_risk_book_is_sized_on_the_quoted_price_of_its_contract(train):
    sizing = {"market": "es", "portfolio": "risk", "portfolio.volatility": 1.0, "portfolio.max_weight": 10}
    orders = replay_contracts(train(futures_bars(), "linear", sizing))
    assert orders["new_position"].abs().max() > 10
    assert "roll" in set(orders["reason"])


def test_an_agents_limit_orders_are_on_the_tick_and_fill_as_in_the_ledger(train):
    run = train(
        futures_bars(), "ppo", AGENT | {"market": "es", "market.contracts": 8, "model.actions": "all", "seeds": 4}
    )
    # Seeds' orders are netted into one, which cannot fill as each of theirs does. So the one with most limits is taken.
    seed = run.ledger.query("fold == 1 and order == 'limit' and target != holding")["seed"].mode()[0]
    run.saved, run.ledger = SavedRun(run.folder, seed), run.ledger[run.ledger["seed"] == seed]
    orders = replay_contracts(run, 600_000)
    limits = orders[orders["order"] != "market"]
    assert len(limits) > 5
    assert (limits["limit_price"] % 0.25 == 0).all()
    assert orders[orders["order"] == "market"]["limit_price"].isna().all()
    assert (orders[orders["reason"] == "roll"]["order"] == "market").all()


def by_both_routes(run, folder, day, bars=None, **settings):
    """Checks that the orders are the same without signals.parquet. Returns the time up to which that file was used."""
    shutil.copytree(run.folder, folder / "bare", ignore=shutil.ignore_patterns("signals.*"), dirs_exist_ok=True)
    # With so much capital, a millionth of a position is many shares.
    chosen = OrderSettings(capital=1e12, as_of=day, **settings)
    quick, full = (
        orders_due(saved, run.file if bars is None else bars, chosen)
        for saved in (run.saved, SavedRun(folder / "bare"))
    )
    assert len(full.table)
    assert full.stored_until is None
    pd.testing.assert_frame_equal(quick.table, full.table, check_exact=True)
    return quick.stored_until and pd.Timestamp(quick.stored_until, tz="UTC")


def test_stored_signals_give_the_orders_of_the_full_replay_and_stop_where_the_bars_differ(shares, tmp_path):
    days, bars = shares.days, shares.bars
    assert by_both_routes(shares, tmp_path, days[-1]) == days[-2]
    assert by_both_routes(shares, tmp_path, days[17]) == days[17]
    assert by_both_routes(shares, tmp_path, days[-1], start=days[9]) == days[-2]
    assert by_both_routes(shares, tmp_path, days[-1], start=days[0] - pd.Timedelta(days=9)) is None

    cell = (bars["symbol"] == "S1") & (bars["timestamp"] == days[12])
    for revised in (
        bars.assign(signal=bars["signal"].mask(cell, 9.0)),
        bars.assign(high=bars["high"] * (1 + 0.05 * cell)),
        bars.assign(member=bars["member"] & ~cell),
        bars[~cell],
    ):
        assert by_both_routes(shares, tmp_path, days[-1], revised) == days[11]
    assert by_both_routes(shares, tmp_path, days[-1], bars[bars["symbol"] != "S5"]) is None


def test_stored_signals_that_the_model_no_longer_gives_are_not_used(shares, tmp_path):
    other = copy.copy(shares)
    other.folder = shutil.copytree(shares.folder, tmp_path / "other")
    stored = pd.read_parquet(file := other.folder / "signals.parquet")
    stored.assign(signal=-stored["signal"]).to_parquet(file)
    other.saved = SavedRun(other.folder)
    assert by_both_routes(other, tmp_path, shares.days[-1]) is None


@pytest.mark.parametrize(
    ("model", "settings"),
    [("linear", {"features": "broad", "features.cross_section": "rank"}), ("ppo", AGENT | {"model.evidence": None})],
)
def test_stored_signals_serve_for_bars_that_run_past_the_runs_end(train, tmp_path, model, settings):
    days = sorted((bars := ragged_panel())["timestamp"].unique())
    panel = {"data.columns.universe": "member", "portfolio": "risk"}
    run = train(bars[bars["timestamp"] <= days[-6]], model, panel | settings)
    assert by_both_routes(run, tmp_path, days[-1], bars) == days[-7]


@pytest.mark.parametrize(("sizer", "new_days"), [("long_short", 12), ("long_short", 61), ("band", 61)])
def test_orders_from_an_updated_folder_give_its_ledgers_positions(train, tmp_path, sizer, new_days):
    """After 61 days, the model in force is one that the update has fitted."""
    days = sorted((bars := ragged_panel().query("symbol in ('S0', 'S1', 'S3', 'S5')"))["timestamp"].unique())
    settings = FREE | {"portfolio": sizer, "folds.test": 40, "model.evidence": 0}
    run = train(bars[bars["timestamp"] <= days[-1 - new_days]], "linear", settings)
    bars.to_parquet(run.file)
    result = fx.update(run.folder, run.file, out=tmp_path / "updated")
    run.folder, run.bars, run.ledger, run.days = result.folder, bars, result.ledger, days[-7:]
    run.saved = SavedRun(run.folder)
    assert len(replay_shares(run)) > 3
    assert by_both_routes(run, tmp_path, days[-1]) == (None if sizer == "band" else days[-1])


def test_positions_that_match_give_no_order_and_a_quiet_day_mends_only_large_gaps(shares):
    quiet = 4
    first = shares.orders(quiet)
    held = after(first)
    assert set(first["reason"]) == {"align"}
    assert first["value"].sum() == pytest.approx(CAPITAL, rel=0.2)
    assert shares.orders(quiet, held).empty
    assert shares.orders(quiet, held, capital=1.02 * CAPITAL).empty

    largest = first.loc[first["value"].idxmax(), "symbol"]
    assert shares.orders(quiet, held | {largest: round(held[largest] * 0.97)}).empty
    mended = shares.orders(quiet, held | {largest: held[largest] // 2})
    assert after(mended) == {largest: held[largest]}
    lots = shares.orders(quiet, lot=100)
    assert (lots["quantity"] % 100 == 0).all()
    assert max(abs(after(lots).get(symbol, 0) - units) for symbol, units in held.items()) <= 50
    assert shares.orders(quiet, after(lots), lot=100).empty


def test_a_share_outside_the_universe_is_closed_to_the_last_odd_lot(shares):
    outside = shares.bars.query("symbol == 'S4' and not member")["timestamp"]
    day = shares.days.index(outside[outside >= shares.days[0]].iloc[2])
    orders = shares.orders(day, {"S4": -37}, lot=100).set_index("symbol")
    assert orders.loc["S4", ["side", "quantity", "new_position"]].tolist() == ["buy", 37, 0]


def test_stale_bars_unknown_symbols_and_large_orders_are_refused_with_the_cause(shares):
    last, without = shares.days[-1], shares.bars[shares.bars["symbol"] != "S5"]
    for cause, arguments in {
        "the bars are stale: the newest is at 2021-05-19": {"as_of": None},
        "ended 6 days ago, where the limit is 4 days": {"as_of": last + pd.Timedelta(days=7)},
        "position in S2, whose bars are stale: the last is at 2021-04-20": {"positions": {"S2": 5}},
        "position in S5, and the bars have none of it": {"positions": {"S5": 5}, "bars": without},
        "position in s1, which this run does not trade.\\n.*Did you mean S1": {"positions": {"s1": 5}},
        "--halted names S9": {"halted": ["S9"]},
        "is beyond --max-value 100,000": {"max_value": 1e5},
        "is beyond --max-quantity 10, as are": {"max_quantity": 10},
        "model's first decision is at 2021-04-19": {"as_of": "2021-04-15"},
    }.items():
        with pytest.raises(InputError, match=cause):
            shares.orders(**arguments)
    usual = shares.orders()
    pd.testing.assert_frame_equal(shares.orders(as_of=last + pd.Timedelta(days=7), max_age="7d"), usual)
    pd.testing.assert_frame_equal(shares.orders(positions={"S2": 5, "GONE": 0}, halted=["S2"]), usual)
    assert "S0" in set(usual["symbol"]) - set(shares.orders(halted=["S0"])["symbol"])


def test_now_is_the_clock_and_a_new_listing_is_left_out(shares, monkeypatch, capsys):
    listed = pd.concat([shares.bars, shares.bars.query("symbol == 'S0'")[-3:].assign(symbol="NEW")])
    monkeypatch.setattr("time.time_ns", lambda: (shares.days[-1] + pd.Timedelta(hours=21)).value)
    orders = fx.orders(shares.folder, listed, CAPITAL, pd.Series({"S0": 0}))
    pd.testing.assert_frame_equal(orders, shares.orders())
    assert "not trained on NEW" in capsys.readouterr().err
    monkeypatch.setattr("time.time_ns", lambda: shares.days[-5].value)
    with pytest.raises(InputError, match="in the future"):
        shares.orders(as_of=None)


def test_a_jump_in_the_newest_close_and_coarse_lots_are_warned_of(shares, capsys):
    bars, warnings = shares.bars.copy(), ["S0: the newest close jumps", "whole lots miss the model's positions"]
    shares.orders()
    assert not any(map(capsys.readouterr().err.count, warnings))
    bars.loc[bars.query("symbol == 'S0'").index[-1], ["open", "high", "low", "close"]] /= 2
    shares.orders(positions={"S0": 7}, bars=bars, lot=30_000)
    assert all(map(capsys.readouterr().err.count, warnings))


def test_an_old_contract_is_rolled_an_early_roll_is_kept_and_an_expired_contract_is_refused(futures):
    day = 13
    (front,) = futures.orders(day).query("symbol.str.startswith('ES')").itertuples()
    assert front.symbol == "ESU2022"
    late = futures.orders(day, {"ESM2022": front.new_position}, halted=["NQ"])
    assert late[["symbol", "new_position", "reason"]].values.tolist() == [
        ["ESM2022", 0, "roll"],
        ["ESU2022", front.new_position, "roll"],
    ]
    assert futures.orders(day + 2, after(futures.orders(day + 2, {"ESZ2022": 9})), halted=["NQ"]).empty
    assert set(futures.orders(day + 2, {"ESZ2022": 9}, halted=["NQ"])["symbol"]) == {"ESZ2022"}
    for cause, held in {"If ESH2022 has expired": "ESH2022", "a contract that the bars do not have": "ESH2019"}.items():
        with pytest.raises(InputError, match=cause):
            futures.orders(day, {held: 1})

    micro = pd.DataFrame({"symbol": ["ES", "NQ", "CL"], "multiplier": [5, None, 1000]})
    assert after(futures.orders(day, capital=6e5, instruments=micro), {})[front.symbol] == (
        10 * after(futures.orders(day, capital=6e5))[front.symbol]
    )


def test_an_adjusted_series_is_sized_on_its_quoted_close_and_rolled_by_its_contract_column(train):
    bars = table_of(Synthetic(bars=400, bar_size="1d", strength=0.5).load().symbols[0]).to_pandas()
    month = np.where(bars.index < 399, 202103, 202106)
    bars = bars.assign(symbol="CL", month=month, unadjusted=bars["close"] / 2)[
        ["timestamp", "symbol", "close", "signal", "month", "unadjusted"]
    ]
    run = train(bars, "trend", {"data.columns.contract": "month", "model.lookback": 20})
    with pytest.raises(InputError, match="size of a contract is not known for CL"):
        run.orders()
    (opened,) = run.orders(multiplier=1000).itertuples()
    assert opened.close == pytest.approx(bars["unadjusted"].iloc[-1])
    assert opened.quantity * opened.close * 1000 == pytest.approx(CAPITAL, rel=0.1)
    held = pd.DataFrame({"symbol": ["CL"], "contract": [202103], "quantity": [opened.new_position]})
    rolled = run.orders(positions=held, multiplier=1000)
    assert rolled[["contract", "new_position"]].values.tolist() == [["202103", 0], ["202106", opened.new_position]]
    assert run.orders(positions=held.assign(contract=202106), multiplier=1000).empty


def test_the_command_writes_orders_that_its_own_positions_then_satisfy(shares, foxhunt):
    command = ["orders", shares.folder, shares.file, "--capital", "1e7", "--as-of", "last"]
    status, shown, _ = foxhunt(*command, "--out", "first.csv")
    first = pd.read_csv("first.csv")
    assert (status, f"orders   {len(first)}, which buy" in shown) == (0, True)
    assert list(first)[:5] == ["symbol", "side", "quantity", "order", "limit_price"]
    first[["symbol", "new_position"]].to_csv("held.csv", header=["symbol", "quantity"], index=False)
    status, shown, _ = foxhunt(*command, "--positions", "held.csv", "--out", "again.csv")
    assert (status, "none are due" in shown, len(pd.read_csv("again.csv"))) == (0, True, 0)
    for cause, arguments in {
        "is not valid": ["--capital", "nan"],
        "not a file of positions": ["--positions", "first.csv"],
        "beyond --max-value": ["--max-value", "5"],
        "not market.fee_bps": ["market.fee_bps=0"],
    }.items():
        status, _, err = foxhunt(*command, "--out", "x.csv", *arguments)
        assert (status, cause in err, Path("x.csv").exists()) == (2, True, False), err


def test_steps_roll_a_panel_of_contracts_as_predict_does(futures):
    predictor, start, bars = Predictor(futures.folder), futures.days[0], futures.bars
    held = {"ES": 0.5, "NQ": -1.0}
    whole = predictor.predict(bars, start, held)
    assert whole["holding"][:2].tolist() == [0.5, -1.0]
    predictor.predict(bars[bars["timestamp"] <= start], start, held)
    days = [own for _, own in bars[bars["timestamp"] > start].groupby("timestamp")]
    with pytest.raises(InputError, match="never holds 0\\.3 in NQ"):
        predictor.step(days[0], holding={"NQ": 0.3})
    stream = pd.DataFrame([row for day in days for row in predictor.step(day)])
    pd.testing.assert_frame_equal(stream, whole[2:].reset_index(drop=True), check_dtype=False, rtol=1e-4)

    later = days[-1].assign(timestamp=futures.days[-1] + pd.Timedelta(days=1))
    rows = predictor.step(later.iloc[[0]].assign(symbol="ES"), holding={"ES": -0.5})
    assert [(row["symbol"], row["holding"]) for row in rows] == [("ES", -0.5)]
    with pytest.raises(InputError, match="did not name its contract"):
        predictor.step(later.assign(timestamp=futures.days[-1] + pd.Timedelta(days=2)))


def test_a_backtest_of_a_runs_own_decisions_takes_its_market(futures, foxhunt):
    opening = futures.ledger[futures.ledger["timestamp"] == futures.days[0]]
    held = [f"--holding={row.symbol}={row.holding}" for row in opening.itertuples()]
    start = ["--from", futures.days[0].isoformat()]
    assert foxhunt("predict", futures.folder, futures.file, *start, *held, "--out", "decided.csv")[0] == 0
    futures.bars.to_parquet("copy.parquet")
    command = ["backtest", "copy.parquet", "decided.csv", "--market-of", futures.folder]
    assert foxhunt(*command, "--out", "same")[0] == 0
    assert "copy.parquet" in Path("same/config.yaml").read_text()
    again, own = (each[each["timestamp"] > futures.days[1]] for each in (fx.load("same").ledger, futures.ledger))
    assert own["cost"].sum() > 0
    np.testing.assert_allclose(again[["net", "cost"]], own[["net", "cost"]], atol=1e-12)
    dearer = fx.backtest(futures.file, "decided.csv", {"market.fee_per_contract": 50}, market_of=futures.folder)
    assert dearer.ledger["cost"].sum() > 2 * fx.load("same").ledger["cost"].sum()
    assert "not both" in foxhunt(*command, "market=fx", "--out", "other")[2]
