"""Any ticker works wherever a setting names a symbol, and a symbol can take a preset and have its own hours."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

import foxhunt_lit as fx
from foxhunt_lit import InputError, Market
from foxhunt_lit.api.request import Request
from foxhunt_lit.data.bars import SECOND, History
from foxhunt_lit.experiment.config import RunConfig, assumed_costs
from foxhunt_lit.experiment.folder import read_stored
from foxhunt_lit.experiment.overrides import as_typed, compose, compose_lines, for_hydra, keys_of
from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.migrations.settings import without_new_defaults
from foxhunt_lit.settings import build
from foxhunt_lit.tuning.grid import combinations
from tests.making import FREE_KEYS, bars_closing, long_frame, read_run, tracked_runs, walk_frame

TICKERS = [
    *("BRK.B", "6E", "0700", "7203.T", "ES=F", "BTC/USDT", "BTC/USDT:USDT", "^GSPC", "@ES", "NA", "ON", "NULL"),
    *("TRUE", "INF", "1E3", "000001.SZ", "$SPX", ".SPX", "ES.c.0", "aapl.us", "M&M", "BRN FMJ0024!", "日経225", "L'OR"),
]
FEES = {ticker: float(number) for number, ticker in enumerate(TICKERS, 1)}
LISTED = f"[{','.join(TICKERS)}]"
LINEAR = ["model=linear", "folds.count=1", "trainer.accelerator=cpu"]


def market_of(*arguments, config_dir=None):
    return build(Market, compose("backtest", arguments, config_dir)["market"], "market")


def assert_has_every_ticker(config):
    market = build(Market, config["market"], "market")
    assert {ticker: own.fee_bps for ticker, own in market.symbols.items()} == market.weights == FEES
    assert {own.slippage_bps for own in market.symbols.values()} == {1.0}
    assert config["data"]["symbol"] == config["features"]["groups"]["every"] == TICKERS


def flat_history(*symbols, step=3600 * SECOND):
    return History(tuple(bars_closing([100.0] * 48, symbol=symbol, step=step) for symbol in symbols))


def write_bars(tickers, count=300):
    long_frame({ticker: walk_frame(count, seed) for seed, ticker in enumerate(tickers)}).to_csv("bars.csv", index=False)


def advice_in(message, pattern):
    """The setting that a message advises, as a shell would pass it on."""
    return shlex.split(re.search(pattern, message)[1])


def test_any_ticker_works_on_the_command_line_and_in_the_command_that_is_shown():
    arguments = [f"data.symbol={LISTED}", f"features.groups.every={LISTED}"]
    for ticker, fee in FEES.items():
        own = f"market.symbols.{ticker}"
        arguments += [f"{own}.fee_bps={fee}", f"{own}=shares", f"market.weights.{ticker}={fee}"]
    assert_has_every_ticker(compose("train", arguments))
    assert_has_every_ticker(compose("train", [as_typed(for_hydra(each)) for each in arguments]))
    for ticker in TICKERS:
        key = f"market.symbols.{ticker}.fee_bps"
        assert keys_of([f"{key}=1", for_hydra(f"{key}=1")]) == [key, key]


def test_a_ticker_that_was_typed_in_an_ascii_locale_is_read_as_utf8():
    typed = "日経225".encode().decode("ascii", "surrogateescape")
    config = compose("backtest", [f"data.symbol={typed}", f"market.weights.{typed}=1"])
    assert [config["data"]["symbol"]] == list(config["market"]["weights"]) == ["日経225"]


def test_any_ticker_works_in_a_dict_on_the_command_line():
    symbols = ",".join(f"{ticker}:{{preset:shares,fee_bps:{fee}}}" for ticker, fee in FEES.items())
    weights = ", ".join(f"{ticker}: {fee}" for ticker, fee in FEES.items())
    lists = [f"data.symbol={LISTED}", f"features.groups={{every:{LISTED}}}"]
    assert_has_every_ticker(
        compose("train", [f"market.symbols={{{symbols}}}", f"market.weights={{{weights}}}", *lists])
    )
    market = market_of("market.symbols={ES=F:es,'A,B':nq}", "market.symbols.'BRK.B'={fee_bps:3}")
    assert [own.multiplier for own in market.symbols.values()] == [50, 20, None]
    assert list(market.symbols) == ["ES=F", "A,B", "BRK.B"]


def test_any_ticker_works_in_python_settings():
    settings = {"data.symbol": TICKERS, "features.groups.every": TICKERS}
    dotted = {f"market.symbols.{ticker}": "shares" for ticker in TICKERS}
    dotted |= {f"market.symbols.{ticker}.fee_bps": fee for ticker, fee in FEES.items()}
    dotted |= {f"market.weights.{ticker}": fee for ticker, fee in FEES.items()}
    symbols = {ticker: {"preset": "shares", "fee_bps": fee} for ticker, fee in FEES.items()}
    for own in (dotted, {"market": {"symbols": symbols, "weights": FEES}}):
        request = Request.of(settings | own)
        assert_has_every_ticker(request.compose("train", None))
    assert_has_every_ticker(compose("train", request.as_arguments()))


def test_any_ticker_works_in_a_yaml_file_and_the_command_line_changes_it(tmp_path):
    # YAML itself refuses a plain value that starts with @.
    typed = {ticker: f'"{ticker}"' if ticker == "@ES" else ticker for ticker in TICKERS}
    listed = f"[{', '.join(typed.values())}]"
    files = {
        "market/mine.yaml": "defaults: [default]\nsymbols:\n"
        + "".join(f"  {each}: shares\n" for each in typed.values()),
        "experiment/mine.yaml": f"# @package _global_\ndata:\n  symbol: {listed}\n"
        + f"features:\n  groups:\n    every: {listed}\n"
        + "market:\n  slippage_bps: 1e-1\n  weights:\n"
        + "".join(f"    {typed[ticker]}: {fee}\n" for ticker, fee in FEES.items()),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text, encoding="utf-8")
    fees = [f"market.symbols.{ticker}.fee_bps={fee}" for ticker, fee in FEES.items()]
    config = compose("train", ["market=mine", "experiment=mine", *fees], tmp_path)
    assert_has_every_ticker(config)
    assert config["market"]["slippage_bps"] == 0.1
    assert set(TICKERS) - set(market_of("market=mine", "~market.symbols.ES=F", config_dir=tmp_path).symbols) == {"ES=F"}


@pytest.mark.slow
def test_any_ticker_is_saved_tracked_resumed_and_read_back_from_a_prediction(foxhunt):
    write_bars(TICKERS)
    fees = [f"market.symbols.{ticker}.fee_bps={fee}" for ticker, fee in FEES.items()]
    others = [f"features.add.f{index}=symbol({ticker!r}, close / open)" for index, ticker in enumerate(TICKERS)]
    arguments = [*LINEAR, "model.window=1", "data.path=bars.csv", f"data.symbol={LISTED}", *fees, *others]
    status, _, error = foxhunt("train", *arguments, "portfolio=long_short", "out=run")
    assert status == 0, error
    assert {each["symbol"]: each["fee_bps"] for each in read_run("run")[0]["costs"]} == FEES
    assert list(read_stored(Path("run/config.yaml"))["market"]["symbols"]) == TICKERS
    params = tracked_runs()[1][0].data.params
    tracked = [float(value) for key, value in params.items() if re.fullmatch(r"market\.symbols\..*\.fee_bps", key)]
    assert sorted(tracked) == list(FEES.values())

    assert foxhunt("train", *arguments, "resume=run")[0] == 0
    status, _, error = foxhunt("train", "model=linear", "market.symbols.ES=F.fee_bps=99", "resume=run")
    assert status == 2
    assert "market.symbols.ES=F.fee_bps differs" in error

    for name in ("decisions.csv", "decisions.parquet"):
        assert foxhunt("predict", "run", "bars.csv", "--out", name)[0] == 0
        status, _, error = foxhunt("backtest", "bars.csv", name, "--out", f"from-{name}")
        assert status == 0, error
    written = pd.read_csv("decisions.csv", dtype=str, keep_default_na=False)["symbol"]
    assert not written.str.match("[=+@-]").any()
    ledger = read_run("from-decisions.csv")[1]
    assert ledger.equals(read_run("from-decisions.parquet")[1])
    assert set(ledger["symbol"].to_pylist()) == set(TICKERS)


@pytest.mark.slow
def test_a_grid_over_tickers_gives_each_its_own_preset(foxhunt):
    write_bars(["0700", "^GSPC", "ES=F"])
    Path("conf/market").mkdir(parents=True)
    Path("conf/market/dear.yaml").write_text("defaults: [default]\nfee_bps: 7\nsymbols:\n  ES=F: {slippage_bps: 3}\n")
    sweeps = ["data.symbol=0700,ES=F", "market.symbols.0700=dear", "market.symbols.ES=F=crypto", "--config-dir=conf"]
    status, _, error = foxhunt("train", "-m", *LINEAR, "data.path=bars.csv", *sweeps, "out=grid")
    assert status == 0, error
    fees = [{each["symbol"]: each["fee_bps"] for each in read_run(f"grid/{run}")[0]["costs"]} for run in range(2)]
    assert fees == [{"0700": 7}, {"ES=F": 10}]
    assert {run.info.run_name.split()[-1] for run in tracked_runs()[1]} == {"data.symbol=0700", "data.symbol=ES=F"}


def test_a_sweep_over_a_tickers_preset_and_lists_of_tickers_spans_each_combination():
    sweeps = ["data.symbol=[0700,ES=F],[^GSPC,ES=F]", "market.symbols.ES=F=es,nq"]
    overrides = OverridesParser.create().parse_overrides([for_hydra(each, multirun=True) for each in sweeps])
    configs = [compose_lines("backtest", job) for job in combinations(overrides)]
    found = [(each["data"]["symbol"], each["market"]["symbols"]["ES=F"]["multiplier"]) for each in configs]
    assert found == [([other, "ES=F"], multiplier) for other in ("0700", "^GSPC") for multiplier in (50, 20)]


@pytest.mark.parametrize(
    ("closes", "keys", "figure", "right"),
    [
        ({"AAA": 100, "BRK.B": 120}, ["market.weights.AAA=1", "market.weights.BRK.B=3"], "total_return", 0.15),
        ({"7203.T": 100}, ["market.symbols.7203.T.fee_bps=10"], "costs", 0.001),
    ],
)
def test_a_dotted_tickers_setting_is_applied_in_a_backtest(foxhunt, closes, keys, figure, right):
    days = pd.date_range("2015-01-05", periods=2, name="date")
    bars = {
        name: pd.DataFrame({"open": 100, "high": 130, "low": 90, "close": [100, last]}, days)
        for name, last in closes.items()
    }
    long_frame(bars).to_csv("bars.csv", index=False)
    pd.DataFrame({"timestamp": days[0], "symbol": list(closes), "target": 1}).to_csv("decisions.csv", index=False)
    assert foxhunt("backtest", "bars.csv", "decisions.csv", "--out", "run", *FREE_KEYS, *keys)[0] == 0
    assert read_run("run")[0]["test"][figure] == pytest.approx(right)


@pytest.mark.parametrize(
    ("mistake", "pattern"),
    [
        ("market.weights.ES=1", r"as in (.*), or leave"),
        ("market.symbols.ES=es", r"such as (.*)\.$"),
        ("market.symbols.{}.fee_bp=2", r"Did you mean (.*)\?"),
        ("market.symbols.{}=share", r"Did you mean (.*)\?"),
        ("market.symbols.ES.session=09:00-17:00 market.flat_at_close=true", r"from it with (.*)\.$"),
    ],
)
def test_the_advice_of_a_refusal_works_when_it_is_followed(mistake, pattern):
    ticker = "$BRN FM.J24=F"
    history, typed = flat_history("ES", ticker), [each.format(ticker) for each in mistake.split()]
    with pytest.raises(InputError) as refusal:
        market_of(*typed).costs(history)
    (advice,) = advice_in(str(refusal.value), pattern)
    kept = [] if "Did you mean" in pattern else typed
    market = market_of(*kept, f"{advice}=2" if advice.endswith("fee_bps") else advice)
    assert len(market.costs(history)) == 2
    assert ticker in {**market.symbols, **(market.weights if isinstance(market.weights, dict) else {})}


def test_the_advice_for_a_mistyped_ticker_works_when_it_is_followed(foxhunt):
    write_bars(["BRN FMJ0024!", "0700"], 30)
    advice = advice_in(foxhunt("inspect", "bars.csv", "data.symbol=BRN FMJ0024")[2], r"Did you mean (.*)\?")
    status, shown, _ = foxhunt("inspect", "bars.csv", *advice)
    assert status == 0
    assert "0700" not in shown


def test_four_contracts_take_their_presets_in_one_account(foxhunt):
    terms = {"ES": (4000, 0.25, 50, 6e5), "NQ": (15000, 0.25, 20, 1e6), "ZN": (110, 1 / 64, 1000, 225e3)}
    terms["6E"] = (1.1, 0.00005, 125000, 3e5)
    days = pd.date_range("2024-01-02", periods=2, name="date")
    bars = {
        name: pd.DataFrame(
            {"open": price, "high": price + 40 * tick, "low": price, "close": [price, price + 40 * tick]}, days
        )
        for name, (price, tick, _, _) in terms.items()
    }
    decisions = pd.DataFrame({"timestamp": days[0], "symbol": list(terms), "target": 1})
    settings = {f"market.symbols.{name}": name.lower() for name in terms} | {"market.symbols.NQ.fee_per_contract": 1}
    summary = fx.backtest(long_frame(bars), decisions, settings=settings).summary
    # Each holds 2 contracts for its preset's capital, gains 40 ticks, and pays half a tick, 0.1 ticks and its fee.
    gains = [
        2 * (39.4 * tick * multiplier - (1 if name == "NQ" else 2.25)) / capital
        for name, (_, tick, multiplier, capital) in terms.items()
    ]
    assert summary["test"]["total_return"] == pytest.approx(np.mean(gains), rel=1e-9)
    assert summary["assumed_costs"] == ["fee_per_contract", "slippage_ticks", "half_spread_bps"]


def test_a_preset_comes_before_the_markets_keys_and_a_key_that_reaches_no_symbol_is_reported():
    keys = ["market.symbols.ES=es", "market.fee_per_contract=1", "market.carry_long=0.05"]
    market, history = market_of(*keys), flat_history("ES")
    (costs,) = market.costs(history)
    assert (costs.fee_per_contract, costs.carry_long) == (2.25, 0.05)
    assert "fee_per_contract" in assumed_costs(market, [costs], keys_of(keys))
    (warning,) = market.warnings(history, [costs])
    assert warning.startswith("no symbol uses market.fee_per_contract,")

    keys += [f"{advice_in(warning, r'as in (.*)[.]$')[0]}=1"]
    (costs,) = (market := market_of(*keys)).costs(history)
    assert (costs.fee_per_contract, market.warnings(history, [costs])) == (1, [])
    assert "fee_per_contract" not in assumed_costs(market, [costs], keys_of(keys))


def test_each_symbol_fills_in_its_own_hours():
    shared = ["market.session=09:00-12:00", "market.timezone=America/New_York", "market.flat_at_close=false"]
    own = ["ES=es", "NQ=nq", "NQ.session=09:00-12:00", "ZN=zn", "ZN.session=00:00-24:00", "ZN.no_fills=[01:00-23:00]"]
    market = market_of(*shared, *(f"market.symbols.{each}" for each in own))
    history = flat_history("ES", "NQ", "ZN")
    hour = pd.to_datetime(history.symbols[0].time, utc=True).tz_convert("America/New_York").hour
    fills = FillModel(history, market).fills_any_market_order.reshape(3, -1)
    # The preset's Chicago time is for a symbol's own hours, and does not move the market's.
    assert [sorted(set(hour[each])) for each in fills] == [[9, 10, 11], [10, 11, 12], [0, 1]]


def test_hours_in_two_time_zones_are_not_mixed():
    keys = ["market.session=08:00-16:00", "market.symbols.EUR/USD=fx"]
    with pytest.raises(InputError, match=r"Set market\.symbols\.EUR/USD\.session, in America/New_York"):
        market_of(*keys)
    assert market_of(*keys, "market.symbols.EUR/USD.session=03:00-11:00").for_symbol("EUR/USD").no_fills


@pytest.mark.parametrize("own", ["nq", {"preset": "nq"}])
def test_the_market_class_does_not_pass_over_a_presets_name(own):
    with pytest.raises(ValueError, match="a preset is named on the command line or in `settings`"):
        Market(symbols={"NQ": own})


def test_a_symbols_new_settings_leave_an_earlier_try_as_it_was():
    config = RunConfig.parse(compose("train", ["model=linear", "market.symbols.ES.fee_bps=2"]))
    own = {key.rpartition(".")[2] for key in config.decisive() if key.startswith("market.symbols.")}
    rates = {"fee_bps", "maker_fee_bps", "half_spread_bps", "slippage_bps", "carry_long", "carry_short"}
    terms = {"tick_size", "contracts", "capital", "multiplier", "fee_per_contract"}
    assert own == rates | terms | {"half_spread_ticks", "slippage_ticks"}
    assert "max_tick_size" not in without_new_defaults(config.market.model_dump(), "market.")
