"""TFT's loss on next-hour volume, beside neuralforecast's and pytorch-forecasting's. Exits 1 if it is 3% worse.

python -m benchmarks.tft_loss FILE    bars of an hour or less
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from benchmarks.product import run_peer, train

PEERS = ("neuralforecast", "pytorch-forecasting")


def loss(path: str) -> bool:
    """The peers train on the volume and on its logarithm, and the best of the four counts."""
    tries = list(product(PEERS, ("plain", "log")))
    task = (
        "model=tft",
        f"data.path={path}",
        "data.resample=1h",
        "folds.count=1",
        "model.target=volume",
        "model.horizons=1",
    )
    sized = ("model.window=24", "model.width=32", "model.heads=4", "model.batch_size=128", "model.dropout=0.1")
    with ThreadPoolExecutor() as pool:
        started = [pool.submit(run_peer, "tft_peers", "loss", peer, path, form) for peer, form in tries]
        ours = {name: train(*task, *own).summary["forecast"] for name, own in (("defaults", ()), ("their size", sized))}
    losses = {f"{peer}, {form}": each.result()[0][0] for (peer, form), each in zip(tries, started, strict=True)}
    best = min(losses.values())
    losses["no skill"] = ours["defaults"]["no_skill"]["quantile_loss"]
    losses |= {f"Foxhunt Lit, {name}": own["test"]["quantile_loss"] for name, own in ours.items()}
    for name, value in losses.items():
        print(f"{name:<30}{value:10.4g}{value / best:8.3f}")
    return losses["Foxhunt Lit, their size"] <= 1.03 * best


if __name__ == "__main__":
    sys.exit(0 if loss(sys.argv[1]) else 1)
