"""Whole studies, from a cold start to their result. Exits 1 if a target is missed.

python -m benchmarks.sweep [sample] [pruning]
"""

import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.learn import COSTS
from benchmarks.product import TRAIN, share_taken

# Each range runs far past what works, on both sides where it can.
MOSTLY_BAD = (
    "model.lr=tag(log,interval(1e-6,1e-1))",
    "model.entropy_bonus=tag(log,interval(1e-3,10))",
    "model.sparsity=tag(log,interval(1e-3,10))",
    "model.gae_lambda=interval(0,1)",
)


@dataclass(frozen=True)
class Outcome:
    study: dict[str, Any]
    seconds: float
    megabytes: list[float]
    """Resident memory, every half second."""
    share: float | None


def run_study(*settings: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, str(TRAIN), "-m", *settings, "out=study", "tracking.uri=sqlite:///mlflow.db"]
        began, megabytes = time.perf_counter(), []
        process = psutil.Popen(command, cwd=folder, stdout=log, stderr=log)
        while process.poll() is None:
            megabytes.append(process.memory_info().rss / 1e6)
            time.sleep(0.5)
        seconds = time.perf_counter() - began
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"{' '.join(settings)} failed:\n{log.read()}")
        share = share_taken(Path(folder, "study/holdout/1")) if "data=synthetic" in settings else None
        outcome = Outcome(json.loads(Path(folder, "study/study.json").read_text()), seconds, megabytes, share)
    states = Counter(trial["state"] for trial in outcome.study["trials"])
    print(f"{' '.join(settings)}\n  {seconds:.0f} s; {dict(states)}; best {outcome.study['best']['value']:.2f}")
    return outcome


def sample() -> bool:
    outcome = run_study("sweep=ppo", "study.trials=20", "trainer.accelerator=cpu")
    count = len(outcome.megabytes)
    peaks = [max(outcome.megabytes[count * part // 4 : count * (part + 1) // 4]) for part in range(4)]
    print(f"  peak MB in each quarter of the time: {', '.join(f'{peak:.0f}' for peak in peaks)}")
    return outcome.seconds <= 900 and max(peaks[2:]) <= 1.1 * max(peaks[:2])


def pruning() -> bool:
    market = ("data=synthetic", "data.edge=nonlinear", "data.seed=11", *COSTS, "folds.count=2")
    outcomes, sharpes = [], []
    for pruner in ("keep_best", "none"):
        outcome = run_study(
            *market, *MOSTLY_BAD, "study.trials=40", f"study.pruner={pruner}", "trainer.accelerator=cpu"
        )
        seeds = [seed["test"]["sharpe"] or 0.0 for seed in outcome.study["holdout"]["seeds"]]
        print(f"  holdout: share {outcome.share:.2f}; Sharpe by seed {', '.join(f'{each:.1f}' for each in seeds)}")
        outcomes.append(outcome)
        sharpes.append(seeds)
    pruned, whole = outcomes
    drawn_at_random = [trial["value"] or 0.0 for trial in whole.study["trials"][:8]]
    print(f"  the first, random pack scored {', '.join(f'{value:.1f}' for value in drawn_at_random)}")
    noise = sum(map(statistics.variance, sharpes)) ** 0.5
    shortfall = statistics.mean(sharpes[1]) - statistics.mean(sharpes[0])
    print(
        f"pruning took {pruned.seconds / whole.seconds:.2f} of the time; shortfall {shortfall:.1f}, noise {noise:.1f}"
    )
    return pruned.seconds <= whole.seconds / 2 and shortfall <= 2 * noise and (pruned.share or 0) >= 0.6


if __name__ == "__main__":
    parts = {"sample": sample, "pruning": pruning}
    passed = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(passed) else 1)
