"""The time that `Predictor.step` takes for one new bar. Exits 1 if an agent's median is 5 ms or more."""

import sys
import tempfile
import time
from contextlib import chdir

import numpy as np
import pandas

from benchmarks.product import in_this_process
from foxhunt_lit import Predictor, Synthetic

AGENTS, FORECASTERS = ("ppo", "dqn", "iql"), ("linear", "tft")
STEPS, ALLOWED = 500, 5e-3


def seconds_by_step(model: str) -> list[float]:
    """With default sizes and every seed, from the raw bar to the orders."""
    (bars,) = Synthetic(bars=8000).load().symbols
    frame = pandas.DataFrame(bars.columns()).rename(columns={"time": "timestamp", "extra/signal": "signal"})
    frame["timestamp"] = pandas.to_datetime(frame["timestamp"], utc=True)
    in_this_process(
        "train",
        f"model={model}",
        "data=synthetic",
        "data.bars=6000",
        "folds.count=1",
        "trainer.max_epochs=2",
        f"out={model}",
        "tracking.uri=sqlite:///mlflow.db",
    )
    predictor, seconds = Predictor(model), []
    predictor.predict(frame[:-STEPS], frame["timestamp"][7000])
    for bar in frame[-STEPS:].to_dict("records"):
        began = time.perf_counter()
        predictor.step(bar)
        seconds.append(time.perf_counter() - began)
    return seconds


def main() -> int:
    passed = True
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for model in (*AGENTS, *FORECASTERS):
            median, slow = np.quantile(seconds_by_step(model), [0.5, 0.95])
            print(f"{model:<8}median {1e3 * median:.2f} ms; 95% within {1e3 * slow:.2f} ms", flush=True)
            passed &= model not in AGENTS or bool(median < ALLOWED)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
