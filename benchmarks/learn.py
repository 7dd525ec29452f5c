"""How much of a planted edge each model takes with its default settings. Exits 1 if one falls short.

python -m benchmarks.learn [KEY=VALUE ...]
"""

import math
import sys

from benchmarks.product import TRAIN, Outcome, train_on_synthetic

COSTS = ("market.fee_bps=1", "market.half_spread_bps=0", "market.slippage_bps=0")
LINEAR, NONLINEAR = 0.85, 0.60
# Each market has a seed of its own, so that they do not share their noise.
MARKETS = {
    "column, lasts a bar": (LINEAR, "data.edge=column data.memory=1 data.seed=1"),
    "column, lasts 20 bars": (LINEAR, "data.edge=column data.memory=20 data.seed=2"),
    "column, lasts a day": (LINEAR, "data.edge=column data.memory=288 data.seed=3"),
    "momentum over 5 bars": (LINEAR, "data.edge=returns data.memory=5 data.seed=4"),
    "reversal of the last bar": (LINEAR, "data.edge=returns data.memory=1 data.strength=-0.15 data.seed=5"),
    "time of day": (LINEAR, "data.edge=time_of_day data.seed=6"),
    "nonlinear": (NONLINEAR, "data.edge=nonlinear data.seed=7"),
    "interaction of two columns": (NONLINEAR, "data.edge=interaction data.seed=8"),
    "pure noise": (math.nan, "data.edge=none data.seed=9"),
}


def judge(outcome: Outcome, least: float) -> tuple[str, bool]:
    if outcome.share is not None:
        return f"share {outcome.share:5.2f}, needs {least:.2f}", outcome.share >= least
    summary = outcome.summary
    years = sum(fold["test"]["bars"] for fold in summary["folds"]) / summary["data"]["bars_per_year"]
    t = (summary["test"]["sharpe"] or 0.0) * math.sqrt(years)
    return f"t {t:+.2f}, needs under 2", t < 2


def main(settings: list[str]) -> int:
    passed = True
    for model in sorted(file.stem for file in (TRAIN.parent / "conf" / "model").glob("*.yaml")):
        for name, (least, market) in MARKETS.items():
            outcome = train_on_synthetic(f"model={model}", "data=synthetic", *market.split(), *COSTS, *settings)
            figure, good = judge(outcome, least)
            print(f"{model:<8}{name:<28}{figure:<26}{'ok' if good else 'SHORT':<7}{outcome.seconds:.0f} s", flush=True)
            passed &= good
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
