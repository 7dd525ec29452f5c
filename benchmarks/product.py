"""Running the product as a user does, in a process and a folder of its own."""

import io
import json
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pyarrow.parquet
import yaml

from benchmarks.informed import informed_return
from benchmarks.process import ROOT, Cost, measure
from foxhunt_lit import Market, Synthetic
from foxhunt_lit.experiment.config import arguments_of

TRAIN = ROOT / "train.py"


@dataclass(frozen=True)
class Outcome:
    summary: dict[str, Any]
    cost: Cost
    share: float | None
    """Summed out-of-sample net return, averaged over seeds, as a share of the informed trader's."""


def run_peer(module: str, *arguments: str) -> tuple[list[float], Cost]:
    """The numbers that a peer's module prints last, and the cost of its whole process."""
    output, cost = measure(["-m", f"benchmarks.{module}", *arguments])
    return list(map(float, output.splitlines()[-1].split())), cost


def train(*settings: str, program: Sequence[str] = (str(TRAIN),), caches: str | None = None) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        _, cost = measure([*program, *settings, "out=run", "tracking.uri=sqlite:///mlflow.db"], Path(folder), caches)
        run = Path(folder, "run")
        return Outcome(json.loads((run / "summary.json").read_text()), cost, share_taken(run))


def in_this_process(*arguments: str) -> None:
    """A `foxhunt` command, without the seconds that its imports take. Its output is shown only if it fails."""
    from foxhunt_lit.cli import main

    with patch("sys.argv", ["foxhunt"]), redirect_stdout(output := io.StringIO()), redirect_stderr(output):
        try:
            main(*arguments)
        except SystemExit as ended:
            if ended.code:
                raise RuntimeError(f"{' '.join(arguments)} failed:\n{output.getvalue()}") from ended


def share_taken(run: Path) -> float | None:
    """None on a market with no planted edge."""
    config = yaml.safe_load((run / "config.yaml").read_text())
    if config["data"].get("edge", "none") == "none":
        return None
    source = Synthetic(**arguments_of(config["data"]))
    net = pyarrow.parquet.read_table(run / "ledger.parquet")["net"].to_numpy()
    return float(
        net.sum() / config["seeds"] / informed_return(source, Market(**config["market"]), len(net) // config["seeds"])
    )
