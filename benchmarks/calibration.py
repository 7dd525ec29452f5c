"""How often the verdict is `edge`, on markets with none and with one planted. Exits 1 if either rate is off.

Trading is free, which is the hardest case: costs would hide false edges. Each market has a tracking store to itself.
"""

import argparse
import json
import math
import multiprocessing
import os
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas
from scipy.stats import binom

from benchmarks.product import in_this_process

BARS, TESTED, PLANTED_T = 12_000, 1600, 4.0
KINDS = ("plain", "trending", "wild", "trending and wild")
FREE = ("market.fee_bps=0", "market.half_spread_bps=0", "market.slippage_bps=0")
DATA = ("data.path=bars.parquet", "data.extra_features=[signal]", f"folds.test={TESTED // 4}")
SEARCH = (
    "model.alpha=tag(log,interval(1e-3,10))",
    "model.window=1,2,4",
    "study.trials=8",
    f"study.holdout={TESTED / BARS}",
)
# For each way of trading: its command, and how many markets of each kind it gets with no edge and with one.
TRADERS = {
    "linear": (("train", "model=linear", "model.evidence=0", *DATA, "out=run"), 10, 5),
    "ppo": (("train", "model=ppo", "seeds=1", "trainer.max_epochs=6", *DATA, "out=run"), 10, 5),
    "sweep": (("train", "-m", "model=linear", "model.evidence=0", *SEARCH, *DATA, "out=run"), 5, 3),
    "dip buyer": (("backtest", "bars.parquet", "dips.parquet", "--out", "run"), 10, 0),
}


class Case(NamedTuple):
    seed: int
    kind: str
    trader: str
    planted: bool
    empty_store: Path


def market(case: Case) -> pandas.DataFrame:
    """Hourly bars. A trend gives buy-and-hold a t of 4 in the test. Wild ones have GARCH volatility and t(4) tails."""
    random, wild = np.random.default_rng(case.seed), "wild" in case.kind
    noise = random.standard_t(4, BARS) / math.sqrt(2) if wild else random.standard_normal(BARS)
    variance = np.ones(BARS)
    for bar in range(1, BARS * wild):
        variance[bar] = 0.02 + (0.05 * noise[bar - 1] ** 2 + 0.93) * variance[bar - 1]
    signal, size = random.standard_normal(BARS), np.sqrt(variance)
    returns = size * noise
    unit = math.sqrt(np.mean(returns[-TESTED:] ** 2) / TESTED)
    # Holding the signal's sign earns the root of 2/pi times this, so that trader's expected t is PLANTED_T.
    returns[1:] += case.planted * PLANTED_T * unit / math.sqrt(2 / math.pi) * signal[:-1]
    close = 100 * np.cumprod(1 + 0.002 * (returns + 4 * unit * ("trending" in case.kind)))
    open_ = np.r_[100, close[:-1]]
    prices = {"open": open_, "high": np.maximum(open_, close), "low": np.minimum(open_, close), "close": close}
    times = pandas.date_range("2020-01-01", periods=BARS, freq="h", tz="UTC")
    return pandas.DataFrame({"timestamp": times, **prices, "volume": random.lognormal(7, 0.5, BARS), "signal": signal})


def label_of(case: Case) -> str:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copy(case.empty_store, "mlflow.db")
        (bars := market(case)).to_parquet("bars.parquet")
        # Always long, and more so below the average: a stance that a trend flatters.
        dips = bars.assign(target=np.where(bars["close"] < bars["close"].rolling(50).mean(), 1, 0.5))
        dips[["timestamp", "target"]][-TESTED:].to_parquet("dips.parquet")
        in_this_process(*TRADERS[case.trader][0], *FREE)
        return str(
            json.loads(Path("run", "study.json" if case.trader == "sweep" else "summary.json").read_text())["verdict"][
                "label"
            ]
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seed", type=int, default=0, help="of the first market")
    options = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "FOXHUNT_CACHE": "off"}
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    from foxhunt_lit.tracking.store import _create

    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        _create(store := Path(folder, "mlflow.db"))
        every = product(KINDS, TRADERS, (False, True))
        wanted = [
            (kind, trader, planted) for kind, trader, planted in every for _ in range(TRADERS[trader][1:][planted])
        ]
        cases = [Case(seed, *each, store) for seed, each in enumerate(wanted, options.seed)]
        labels = pool.map(label_of, cases, 1)

    print(f"{'':<20}{'no edge: edge':>14}{'loses':>7}{'of':>5}{'planted: edge':>16}{'of':>5}")
    for group in (*KINDS, *TRADERS, "all"):
        own = [
            (case, label) for case, label in zip(cases, labels, strict=True) if group in (case.kind, case.trader, "all")
        ]
        none, some = (Counter(label for case, label in own if case.planted == planted) for planted in (False, True))
        print(f"{group:<20}{none['edge']:>14}{none['loses']:>7}{none.total():>5}{some['edge']:>16}{some.total():>5}")
    return 0 if none["edge"] <= binom.ppf(0.95, none.total(), 0.05) and some["edge"] >= 0.8 * some.total() else 1


if __name__ == "__main__":
    sys.exit(main())
