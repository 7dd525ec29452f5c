"""Rolls, contract sizing and adjusted shares."""

from pathlib import Path

import numpy as np
import pytest

from foxhunt_lit import BarFiles, InputError, Market, Synthetic
from foxhunt_lit.data.overview import overview
from foxhunt_lit.market.grid import find_tick
from tests.making import FREE, QUICK, account_of, bars_closing, bars_of, read_run

OIL = {"contracts": 2, "capital": 200_000, "multiplier": 1000}
SPLIT = "date,open,high,low,close,adj close,volume\n2024-01-02,400,404,396,400,100,1\n2024-01-03,100,102,99,101,101,4"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(contracts, **options):
    """From each contract's (price, volume) by day, or None where it has no bar."""
    rows = [
        f"2024-02-{day + 10},{name},{','.join([str(own[0])] * 4)},{own[1]}"
        for name, days in contracts.items()
        for day, own in enumerate(days)
        if own
    ]
    Path("zn.csv").write_text("\n".join(["date,symbol,open,high,low,close,volume", *rows]))
    return BarFiles(path="zn.csv", **options).load()


CHAIN = {
    "ZNH4": [(100, 9), (100, 9), (100, 3), (100, 9), (100, 1)],
    "ZNM4": [(105, 1), (105, 1), (105, 7), (105, 2), (107.1, 9)],
    "ZNH4-ZNM4": [(-5, 99)] * 5,
}


def test_a_roll_makes_no_false_return_and_its_trade_is_charged():
    history = load(CHAIN)
    (bars,) = history.symbols
    assert (bars.symbol, bars.roll.tolist(), list(history.own)) == ("ZN", [0, 0, 0, 1, 0], sorted(CHAIN))
    assert account_of(bars, [1] * 4).net == pytest.approx([0, 0, 0, 0.02])
    for target in (1, -1):
        account = account_of(bars, [0, target, target, 0], FREE.model_copy(update={"fee_bps": 10}))
        assert (account.cost[2], -account.net[2]) == pytest.approx((0.002, 0.002), rel=0.01)
        assert account.fill_price[3] == pytest.approx(107.1)
    assert account_of(bars, [0] * 4, Market()).cost.sum() == 0


def test_the_contract_is_chosen_by_past_volume_only():
    whole = load(CHAIN).symbols[0]
    for days in range(1, 5):
        swapped = {
            name: [*own[: days - 1], (own[days - 1][0], 10 - own[days - 1][1])] for name, own in list(CHAIN.items())[:2]
        }
        assert load(swapped).symbols[0].close.tolist() == whole.close[:days].tolist()


def test_contracts_that_never_overlap_lose_no_bar_and_years_wrap_round():
    (bars,) = load({"ZNZ9": [(100, 1)], "ZNH0": [None, (105, 1), (126, 1)]}).symbols
    assert bars.close == pytest.approx([100, 100, 120])


def test_contracts_can_be_kept_apart_and_share_classes_are_not_taken_for_them():
    def symbols(contracts, **options):
        return [bars.symbol for bars in load(contracts, **options).symbols]

    assert symbols(CHAIN, roll=False) == symbols(CHAIN, symbol=["ZNH4", "ZNM4"]) == ["ZNH4", "ZNM4"]
    assert symbols(CHAIN | {"ESH4": [(5000, 1)]}, symbol="ZN") == ["ZN"]
    assert symbols({"CMIG3": [(10, 1)], "CMIG4": [(12, 1)]}) == ["CMIG3", "CMIG4"]


def test_contract_sizing_earns_points_times_the_multiplier_over_the_capital():
    costs = {"tick_size": 0.01, "fee_per_contract": 2.5, "half_spread_ticks": 0.5, "slippage_ticks": 1}
    market = Market(**FREE.model_dump() | OIL | costs)
    account = account_of(bars_closing([20, 18, -37.63, 10, 11]), [1, 1, -0.5, -0.5], market)
    each_trade = 2.5 + 0.015 * 1000
    dollars = [2 * -2000 - 2 * each_trade, 2 * -55_630, -47_630 - 3 * each_trade, -1000]
    assert account.net * 200_000 == pytest.approx(dollars)
    assert account.cost * 200_000 == pytest.approx([2 * each_trade, 0, 3 * each_trade, 0])
    assert account.exposure * 200_000 == pytest.approx([36_000, 75_260, -10_000, -11_000])


def test_a_roll_in_contracts_earns_the_new_contracts_own_points():
    market = Market(**FREE.model_dump() | OIL | {"fee_per_contract": 2})
    assert account_of(load(CHAIN).symbols[0], [1] * 4, market).net * 200_000 == pytest.approx([-4, 0, -8, 4200])


@pytest.mark.parametrize("model", [QUICK, ["model=linear"]])
def test_a_close_below_zero_trains_in_contracts_and_otherwise_names_the_option(foxhunt, model):
    close = 20 + np.random.default_rng(0).normal(0, 0.2, 1000).cumsum().round(2)
    close[[300, 900]] = -37.63
    rows = (
        f"{1_600_000_000 + 60 * n},{a},{max(a, b)},{min(a, b)},{b}"
        for n, (a, b) in enumerate(zip(np.r_[20, close], close, strict=False))
    )
    Path("cl.csv").write_text("\n".join(["time,open,high,low,close", *rows]))
    status, _, error = foxhunt("train", "data.path=cl.csv", *model)
    assert (status, "line 302" in error, "market.contracts" in error) == (2, True, True)
    sizing = [f"market.{key}={value}" for key, value in OIL.items()]
    status, out, error = foxhunt("train", "data.path=cl.csv", *model, *sizing, "out=run")
    assert status == 0, error
    assert "2 contracts of 1000 a point on 200,000" in out
    assert np.isfinite(read_run("run")[1]["net"]).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"contracts": 1}, "market.capital"),
        ({"contracts": 1, "capital": 1}, "market.multiplier"),
        ({"slippage_ticks": 1}, "market.tick_size"),
    ],
)
def test_half_a_contracts_terms_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Market(**settings).costs(Synthetic(bars=200).load())


def test_a_split_is_adjusted_where_the_file_allows_and_otherwise_named():
    Path("a.csv").write_text(SPLIT)
    history = BarFiles(path="a.csv").load()
    (bars,) = history.symbols
    assert (bars.high.tolist(), bars.volume.tolist(), history.own["a"]["first_close"]) == ([101, 102], [4, 4], 400)
    assert overview(history)["warnings"] == ["a: scaled 1 bars to the adjusted close. data.adjust=false leaves them."]
    Path("a.csv").write_text(SPLIT.replace("adj close", "other"))
    assert "from 400 to 101 at 2024-01-03" in overview(BarFiles(path="a.csv").load())["warnings"][0]


def test_the_tick_grid_belongs_to_the_prices_as_quoted():
    quoted = bars_closing(100 + 0.25 * np.random.default_rng(0).integers(-20, 20, 50))
    rows = np.column_stack([quoted.open, quoted.high, quoted.low, quoted.close, quoted.volume])
    adjusted = bars_of(rows * [0.3137, 0.3137, 0.3137, 0.3137, 1])
    adjusted = type(adjusted).of("X", adjusted.columns() | {"factor": np.full(50, 0.3137)})
    assert find_tick(adjusted) == 0.25
    for order in ("market", "limit"):
        first, second = (account_of(bars, [1, -1] * 20, Market(), order) for bars in (quoted, adjusted))
        np.testing.assert_allclose(first.net, second.net, atol=1e-12)
        np.testing.assert_allclose(first.fill_price, second.fill_price)
