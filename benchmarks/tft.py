"""TFT beside neuralforecast and pytorch-forecasting, on a GPU. Exits 1 if a target is missed.

python -m benchmarks.tft speed
python -m benchmarks.tft loss FILE    next-hour volume, from bars of an hour or less
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from benchmarks.product import run_peer, train

PEERS = ("neuralforecast", "pytorch-forecasting")
PRECISIONS = ("32-true", "bf16-mixed")
# For each batch size, the multiple of the faster peer's speed to reach.
TARGETS = {32: 8, 256: 4}
WINDOWS_IN_30_DAYS = 43_200


def speed() -> bool:
    passed = True
    for batch, target in TARGETS.items():
        peers = {
            each: run_peer("tft_peers", "step", each[0], str(batch), each[1])[0] for each in product(PEERS, PRECISIONS)
        }
        for (peer, precision), seconds in peers.items():
            print(f"batch {batch:<5}{peer:<22}{precision:<12}{1000 * seconds:7.1f} ms", flush=True)
        for precision in PRECISIONS:
            ours = train("experiment=bench_tft", f"model.batch_size={batch}", f"trainer.precision={precision}")
            timing = ours.summary["timing"]
            seconds, one_pass = (windows / timing["steps_per_second"] for windows in (batch, WINDOWS_IN_30_DAYS))
            multiple = min(peers.values()) / seconds
            print(
                f"batch {batch:<5}{'Foxhunt Lit':<22}{precision:<12}{1000 * seconds:7.1f} ms  {multiple:.1f}x (target "
                f"{target}x); a pass {one_pass:.1f} s; wall {ours.seconds:.0f} s; "
                f"{timing['path']}; share {ours.share:.2f}",
                flush=True,
            )
        passed &= multiple >= target and one_pass < 10
    return passed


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
    losses = {f"{peer}, {form}": each.result()[0] for (peer, form), each in zip(tries, started, strict=True)}
    best = min(losses.values())
    losses["no skill"] = ours["defaults"]["no_skill"]["quantile_loss"]
    losses |= {f"Foxhunt Lit, {name}": own["test"]["quantile_loss"] for name, own in ours.items()}
    for name, value in losses.items():
        print(f"{name:<30}{value:10.4g}{value / best:8.3f}")
    return losses["Foxhunt Lit, their size"] <= 1.03 * best


if __name__ == "__main__":
    sys.exit(0 if (speed() if sys.argv[1] == "speed" else loss(sys.argv[2])) else 1)
