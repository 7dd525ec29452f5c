"""How often the verdict is `edge`, on markets with none and with one planted. Exits 1 if either rate is off.

Trading is free, which is the hardest case: costs would hide false edges.
"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from itertools import product
from multiprocessing.pool import Pool

import numpy as np
from scipy.stats import binom

from benchmarks.calibration import given, trained
from benchmarks.calibration.given import Family
from benchmarks.calibration.markets import KINDS

LEVEL, POWER = 0.05, 0.9


def _table(
    pool: Pool,
    work: Callable[[Family, int], list[bool]],
    families: Sequence[Family],
    seeds: range,
    columns: Sequence[str],
) -> np.ndarray:
    """Prints the share of each family's markets that got `edge`, and returns the counts: [family, column]."""
    print(f"\n| Market | Symbols | {' | '.join(columns)} |\n{'|---' * (len(columns) + 2)}|")
    counts = []
    for family in families:
        counts.append(np.sum(pool.starmap(work, product([family], seeds), 5), 0))
        print(f"| {family.kind} | {family.symbols} | {_shares(counts[-1] / len(seeds))} |", flush=True)
    print(f"| all | | {_shares(np.mean(counts, 0) / len(seeds))} |")
    return np.array(counts)


def _shares(shares: np.ndarray) -> str:
    return " | ".join(f"{share:.1%}" for share in shares)


def no_edge(pool: Pool, seeds: range, sizes: Sequence[int]) -> bool:
    """A cell fails if a true rate of 5% would reach it in under one table of twenty. So does a row or a column."""
    counts = _table(pool, given.false_edges, [Family(*each) for each in product(KINDS, sizes)], seeds, given.NAMES)
    parts = ((counts, 1), (counts.sum(0), counts.shape[0]), (counts.sum(1), counts.shape[1]))
    print(f"The highest is {counts.max()} of {len(seeds)}, and {counts.mean() / len(seeds):.1%} of all got `edge`.")
    return all(own.max() <= binom.ppf(1 - LEVEL / own.size, cells * len(seeds), LEVEL) for own, cells in parts)


def planted(pool: Pool, seeds: range, sizes: Sequence[int]) -> bool:
    """The slowest signal is shown, and not held to the target."""
    families = [Family(*each) for each in product(given.PLANTED_KINDS, sizes)]
    counts = _table(pool, given.found_edges, families, seeds, [f"lasting {name}" for name in given.MEMORIES])
    return bool(counts[:, :-1].min() >= POWER * len(seeds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=("rules", "planted", "trained"), default=("rules", "planted", "trained")
    )
    parser.add_argument("--markets", type=int, default=200, help="in each family")
    parser.add_argument("--symbols", type=int, nargs="+", default=(1, 10, 100))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seed", type=int, default=0, help="of the first market")
    options = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "FOXHUNT_CACHE": "off"}
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    seeds = range(options.seed, options.seed + options.markets)
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        parts: dict[str, Callable[[], bool]] = {
            "rules": lambda: no_edge(pool, seeds, options.symbols),
            "planted": lambda: planted(pool, seeds, options.symbols),
            "trained": lambda: trained.calibrate(pool, options.seed),
        }
        return 0 if min(parts[name]() for name in options.only) else 1


if __name__ == "__main__":
    sys.exit(main())
