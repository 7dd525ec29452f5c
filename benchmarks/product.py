"""Running the product as a user does, in a process and a folder of its own."""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pyarrow.parquet
import yaml

from benchmarks.informed import informed_return
from foxhunt_lit import Market, Synthetic
from foxhunt_lit.experiment.config import arguments_of

TRAIN = Path(__file__).resolve().parents[1] / "train.py"


@dataclass(frozen=True)
class Outcome:
    summary: dict[str, Any]
    seconds: float
    share: float | None
    """Summed out-of-sample net return, averaged over seeds, as a share of the informed trader's."""


def run_peer(module: str, *arguments: str) -> tuple[float, float]:
    """The number that a peer's module prints last, and the seconds of its whole process."""
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{module}", *arguments], stdout=subprocess.PIPE, check=True
    )
    return float(done.stdout.split()[-1]), time.perf_counter() - began


def train(*settings: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        # An empty compiler cache makes every start a cold one.
        cold = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor", "TRITON_CACHE_DIR": f"{folder}/triton"}
        command = [sys.executable, str(TRAIN), *settings, "out=run", "tracking.uri=sqlite:///mlflow.db"]
        began = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=os.environ | cold, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - began
        if done.returncode:
            raise RuntimeError(f"{' '.join(settings)} failed:\n{done.stderr}")
        run = Path(folder, "run")
        return Outcome(json.loads((run / "summary.json").read_text()), seconds, share_taken(run))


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
