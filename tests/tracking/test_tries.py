import pyarrow as pa
import pyarrow.parquet as pq

from foxhunt_lit import Synthetic
from foxhunt_lit.data.resample import resample
from tests.making import read_run, read_study, table_of, tracked_runs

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
    for tag in ("try.id", "try.from", "try.landmarks"):
        client.delete_tag(run.info.run_id, tag)
    assert counted(foxhunt, "seed=1", bars=BARS[10:]) == 2


def test_picking_the_best_seed_counts_them_all(foxhunt):
    assert counted(foxhunt, "seeds=5") == 1
    assert counted(foxhunt, "seed=3") == 1 + 5


def test_a_short_slice_of_one_among_many_symbols_is_known(foxhunt):
    many = Synthetic(bars=4000, symbols=30)
    assert foxhunt("train", *LINEAR, "data=synthetic", "data.bars=4000", "data.symbols=30")[0] == 0
    assert counted(foxhunt, bars=many.load().symbols[29][3000:3400]) == 2
