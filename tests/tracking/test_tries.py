from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from foxhunt_lit import Synthetic
from foxhunt_lit.data.resample import resample
from foxhunt_lit.tracking import scored
from foxhunt_lit.tracking.address import Tracking
from foxhunt_lit.tracking.store import Store
from tests.making import QUICK, long_frame, read_run, read_study, table_of, tracked_runs, walk_frame

(BARS,) = Synthetic(bars=4000).load().symbols
LINEAR = ["model=linear", "folds.count=2"]


def counted(foxhunt, *settings, bars=BARS, name="bars"):
    pq.write_table(table_of(bars), f"{name}.parquet")
    status, out, err = foxhunt("train", *LINEAR, f"data.path={name}.parquet", *settings)
    assert status == 0, err
    folder = next(line.split()[1] for line in out.splitlines() if line.startswith("files"))
    return read_run(folder)[0]["verdict"]["trials_counted"]


def test_each_distinct_thing_tried_on_a_market_counts_once(foxhunt):
    assert counted(foxhunt) == 1
    assert counted(foxhunt, "tracking.run_name=again", name="renamed") == 1
    assert counted(foxhunt, "seed=1") == 2
    client, runs = tracked_runs()
    client.delete_run(runs[0].info.run_id)
    assert counted(foxhunt, "model.alpha=1", "tracking.experiment=fresh") == 3
    assert counted(foxhunt, bars=resample(BARS[1500:], "15min"), name="other") == 4
    # The same name and times, but another market; and the same market before any bar that has been scored.
    assert counted(foxhunt, bars=Synthetic(bars=4000, seed=1).load().symbols[0]) == 1
    assert counted(foxhunt, bars=BARS[:2000]) == 1


def test_the_first_run_of_a_grid_counts_the_last(foxhunt):
    assert foxhunt("train", "-m", *LINEAR, "data=synthetic", "data.bars=1200", "model.alpha=1,2,3", "out=grid")[0] == 0
    assert [read_run(f"grid/{number}")[0]["verdict"]["trials_counted"] for number in range(3)] == [3, 3, 3]


def test_a_holdout_counts_its_openings_and_other_looks_but_not_its_trials(foxhunt):
    pq.write_table(table_of(BARS), "bars.parquet")
    study = ["train", "-m", *LINEAR, "data.path=bars.parquet", "model.alpha=tag(log,interval(0.01,10))", "out=study"]
    study.append("data.extra_features=[signal]")
    status, out, _ = foxhunt(*study, "study.trials=5", "study.pruner=none")
    first = read_study()
    assert (status, first["verdict"]["trials_counted"], "backtest overfitting" in out) == (0, 1, True)
    assert 0 <= first["verdict"]["overfitting_probability"] <= 1
    assert first["verdict"]["sharpe_drop"] == first["best"]["value"] - first["holdout"]["test"]["sharpe"]

    pq.write_table(pa.table({"timestamp": table_of(BARS)["timestamp"][-100:-99], "target": [1]}), "mine.parquet")
    assert foxhunt("backtest", "bars.parquet", "mine.parquet", "--out", "mine")[0] == 0
    assert read_run("mine")[0]["verdict"]["trials_counted"] == 5 + 1 + 1
    assert foxhunt(*study, "study.trials=6", "study.pruner=none")[0] == 0
    assert read_study()["verdict"]["trials_counted"] == 2 + 1


def test_runs_from_before_tries_were_tagged_count_too(foxhunt):
    counted(foxhunt)
    client, (run,) = tracked_runs()
    for tag in [tag for tag in run.data.tags if tag.startswith("try.")]:
        client.delete_tag(run.info.run_id, tag)
    assert counted(foxhunt, "seed=1", bars=BARS[10:]) == 2


def test_picking_the_best_seed_counts_them_all(foxhunt):
    assert counted(foxhunt, "seeds=5") == 1
    assert counted(foxhunt, "seed=3") == 1 + 5


def test_a_short_slice_of_one_among_many_symbols_is_known(foxhunt):
    many = Synthetic(bars=4000, symbols=30)
    assert foxhunt("train", *LINEAR, "data=synthetic", "data.bars=4000", "data.symbols=30")[0] == 0
    assert counted(foxhunt, bars=many.load().symbols[29][3000:3400]) == 2


def verdict_of(foxhunt, *arguments):
    status, out, err = foxhunt(*arguments)
    assert status == 0, err
    return read_run(next(line.split()[1] for line in out.splitlines() if line.startswith("files")))[0]["verdict"]


def backtest(foxhunt, decisions, bars=BARS):
    pq.write_table(table_of(bars), "bars.parquet")
    decisions.to_parquet("mine.parquet")
    return verdict_of(
        foxhunt, "backtest", "bars.parquet", "mine.parquet", "--out", f"run{len(list(Path().glob('run*')))}"
    )


def coin_flips(seed):
    targets = np.random.default_rng(seed).choice([-1, 1], len(BARS))
    return pd.DataFrame({"timestamp": pd.to_datetime(BARS.time, utc=True), "target": targets, "seed": seed})


def test_a_grid_over_markets_counts_them_all_and_so_does_its_best_run_alone(foxhunt):
    keys = [*LINEAR, "data=synthetic", "data.bars=600", "data.edge=none"]
    assert foxhunt("train", "-m", *keys, "data.seed=0,1,2,3", "out=grid")[0] == 0
    assert [read_run(f"grid/{number}")[0]["verdict"]["trials_counted"] for number in range(4)] == [4] * 4
    assert verdict_of(foxhunt, "train", *keys, "data.seed=2")["trials_counted"] == 4


def test_symbols_picked_from_one_file_count_each_other(foxhunt):
    long_frame({name: walk_frame(600, seed) for seed, name in enumerate("ABC")}).to_parquet("all.parquet")
    runs = [
        ("train", *LINEAR, "data.path=all.parquet", f"data.symbol={name}") for name in ("A", "B", "C", "A", "[A,B]")
    ]
    assert [verdict_of(foxhunt, *run)["trials_counted"] for run in runs] == [1, 2, 3, 3, 4]


def test_a_backtests_seeds_are_tries_for_whatever_comes_after(foxhunt):
    assert backtest(foxhunt, pd.concat(map(coin_flips, range(60))))["trials_counted"] == 1
    best = backtest(foxhunt, coin_flips(17))
    assert (best["trials_counted"], best["effective_trials"]) == (62, pytest.approx(58, abs=4))


def test_near_copies_cost_little_and_both_numbers_are_shown(foxhunt):
    for copy in range(6):
        verdict = backtest(
            foxhunt, coin_flips(0).assign(target=lambda own, n=copy: own["target"].mask(own.index % 500 == n, 0))
        )
    assert (verdict["trials_counted"], verdict["effective_trials"] < 1.3) == (6, True)
    assert verdict["p_value"] <= verdict["p_value_if_independent"]
    assert (
        "6 so far, this one included; by how alike their returns are, they count as 1."
        in Path("run5/report.html").read_text()
    )


def test_prices_that_are_adjusted_again_are_the_same_market(foxhunt):
    factor = np.where(np.arange(4000) < 3900, 0.98, 1)
    again = replace(
        BARS, **{name: (getattr(BARS, name) * factor).round(3) for name in ("open", "high", "low", "close")}
    )
    assert [counted(foxhunt, f"model.alpha={alpha}") for alpha in (1, 2)] == [1, 2]
    assert [counted(foxhunt, f"model.alpha={alpha}", bars=again) for alpha in (2, 3)] == [2, 3]


def test_the_same_settings_or_decisions_on_more_bars_are_the_same_try(foxhunt):
    for end in (3800, 3900, 4000):
        assert counted(foxhunt, "data.extra_features=[signal]", bars=BARS[:end]) == 1
    assert [backtest(foxhunt, coin_flips(0)[:end], BARS[:end])["trials_counted"] for end in (3900, 4000)] == [2, 2]


@pytest.mark.parametrize("changed", [slice(None), slice(3000, None)])
def test_a_new_or_changed_feature_is_a_new_try(foxhunt, changed):
    other = BARS.extra["signal"].copy()
    other[changed] *= -1
    assert counted(foxhunt) == 1
    assert counted(foxhunt, "data.extra_features=[signal]") == 2
    assert counted(foxhunt, "data.extra_features=[signal]", bars=replace(BARS, extra={"signal": other})) == 3


def test_a_log_that_is_rewritten_at_the_same_path_is_a_new_try(foxhunt):
    counts = []
    for seed in (0, 0, 1):
        coin_flips(seed).to_parquet("log.parquet")
        counts.append(counted(foxhunt, "model=iql", "model.log=log.parquet", "seeds=1", *QUICK))
    assert counts == [1, 1, 2]


def test_a_run_that_is_still_going_counts_and_a_database_gives_what_a_search_does(foxhunt, monkeypatch):
    counted(foxhunt)
    store, (first,) = Store(Tracking()), tracked_runs()[1]
    for number, status in enumerate(("RUNNING", "FAILED")):
        tags = {key: value for key, value in first.data.tags.items() if key.startswith(("try.", "data."))}
        started = store.start("other", {}, tags | dict.fromkeys(("try.id", "try.settings"), f"{number}/0/1"))
        store.client.update_run(started.id, status)
    assert counted(foxhunt) == 2
    direct = list(scored.scored_tags(store))
    monkeypatch.setattr(scored, "DATABASES", ())
    assert (len(direct), list(scored.scored_tags(store))) == (3, direct)


def test_dropping_another_symbol_of_a_panel_is_another_try(foxhunt):
    long_frame({name: walk_frame(600, seed) for seed, name in enumerate("ABCDEFG")}).to_parquet("all.parquet")
    lists = [",".join(name for name in "ABCDEFG" if name != dropped) for dropped in "ABA"]
    runs = [("train", *LINEAR, "data.path=all.parquet", f"data.symbol=[{each}]") for each in lists]
    assert [verdict_of(foxhunt, *run)["trials_counted"] for run in runs] == [1, 2, 2]


def test_rules_that_only_begin_alike_are_different_tries_even_on_more_bars(foxhunt):
    rules = [pd.concat([coin_flips(0)[:600], coin_flips(seed)[600:]]).assign(seed=0) for seed in range(3)]
    counts = [backtest(foxhunt, rule[: 3900 + n], BARS[: 3900 + n])["trials_counted"] for n, rule in enumerate(rules)]
    assert counts == [1, 2, 3]


def test_ending_sooner_is_a_new_try_and_shifted_stamps_are_the_same_market(foxhunt):
    assert [counted(foxhunt, bars=BARS[:end]) for end in (4000, 3800, 4000)] == [1, 2, 2]
    prices = {name: 0.98 * getattr(BARS, name) for name in ("open", "high", "low", "close")}
    assert counted(foxhunt, "model.alpha=1", bars=replace(BARS, time=BARS.time + 60 * 10**9, **prices)) == 3


def test_short_lived_symbols_at_a_like_price_do_not_make_another_market_this_one(foxhunt):
    assert counted(foxhunt) == 1
    (long,), short = Synthetic(bars=4000, seed=1).load().symbols, replace(BARS[3000:3010], symbol="NEW")
    tables = [table_of(bars).append_column("symbol", pa.repeat(bars.symbol, len(bars))) for bars in (long, short)]
    pq.write_table(pa.concat_tables(tables), "panel.parquet")
    assert verdict_of(foxhunt, "train", *LINEAR, "data.path=panel.parquet", "model.alpha=1")["trials_counted"] == 1
