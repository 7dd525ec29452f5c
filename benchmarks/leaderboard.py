"""Every model with its default settings on each of some files, as a Markdown table.

python -m benchmarks.leaderboard es.parquet:es btc.parquet:crypto    each is a file and a market preset
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.product import TRAIN
from foxhunt_lit.evaluation.wording import figure, main_figures

MODELS = sorted(file.stem for file in (TRAIN.parent / "conf" / "model").glob("*.yaml"))


def table(market: str) -> str:
    """The models are one grid, so each verdict allows for all of them."""
    path, _, preset = market.rpartition(":")
    settings = [f"model={','.join(MODELS)}", f"data.path={Path(path).absolute()}", f"market={preset}"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(TRAIN), "-m", *settings, "out=grid", "tracking.uri=sqlite:///mlflow.db"]
        subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True)
        runs = [json.loads(Path(folder, "grid", str(n), "summary.json").read_text()) for n in range(len(MODELS))]
    rows = [
        [f"{Path(path).stem}, `market={preset}`", "Return", "Sharpe", "Max DD", "Costs", "Verdict", "p"],
        ["---"] * 7,
    ]
    rows += [
        [
            run["model"],
            *main_figures(run["test"]),
            figure(run["test"]["costs"], ".1%"),
            run["verdict"]["label"],
            f"{run['verdict']['p_value']:.2f}",
        ]
        for run in runs
    ]
    rows.append(["buy and hold", *main_figures(runs[0]["baselines"]["buy_and_hold"]), "", "", ""])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("markets", nargs="+", metavar="FILE:PRESET")
    markets = parser.parse_args().markets
    os.environ["OMP_NUM_THREADS"] = "1"
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        print("\n\n".join(pool.map(table, markets)))
