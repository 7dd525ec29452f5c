"""Whole commands, each in a new process that lacks POSIX's own calls: what they import, and that they work."""

import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

from foxhunt_lit import Synthetic
from foxhunt_lit.experiment.startup import deferring
from tests.making import read_run, table_of

UNUSED = {"boto3", "lightgbm", "optuna", "sklearn"}
NOT_FOR_A_VERDICT = {"arch", "statsmodels", "scipy.signal", "scipy.stats"}
NOT_FOR_ORDERS = {"mlflow", "hydra", "plotly", "scipy.optimize", "foxhunt_lit.report"}


def imports_of(folder, *arguments):
    command = [sys.executable, Path(__file__).with_name("without_posix.py"), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert (done.returncode, "leaked" in done.stderr) == (0, False), done.stderr
    return set((folder / "modules.txt").read_text().split())


def test_a_run_its_orders_a_backtest_and_a_comparison_need_no_posix_and_import_only_what_they_use(tmp_path):
    bars = table_of(Synthetic(bars=1200).load().symbols[0])
    pq.write_table(bars, tmp_path / "bars.parquet")
    pq.write_table(bars.select(["timestamp"]).append_column("target", [[1.0] * 1200]), tmp_path / "decisions.parquet")

    trained = imports_of(tmp_path, "train", "model=linear", "data.path=bars.parquet", "folds.count=2", "out=run")
    assert trained & {"lightning", *UNUSED, *NOT_FOR_A_VERDICT} == {"lightning"}
    assert read_run(tmp_path / "run")[0]["model"] == "linear"

    # Every model is a LightningModule, so orders cannot do without Lightning.
    due = imports_of(tmp_path, "orders", "run", "bars.parquet", "--capital=1e6", "--as-of=last", "--out=orders.csv")
    assert due & {"torch", *NOT_FOR_ORDERS, *UNUSED, *NOT_FOR_A_VERDICT} == {"torch"}

    priced = imports_of(tmp_path, "backtest", "bars.parquet", "decisions.parquet", "--out", "held")
    assert priced & {"mlflow", "torch", "lightning", *UNUSED, *NOT_FOR_A_VERDICT} == {"mlflow"}

    compared = imports_of(tmp_path, "compare", "run", "held")
    assert compared & {"arch", "torch", "lightning", "mlflow", "hydra", *UNUSED} == {"arch"}


def test_a_file_that_the_users_module_leaves_open_is_flushed_at_exit(tmp_path):
    (tmp_path / "mine.py").write_text("LOG = open('log.txt', 'w')\ndef note(text): LOG.write(text)")
    script = (
        "from foxhunt_lit.experiment.startup import importing\n"
        "from foxhunt_lit.settings import imported\n"
        "with importing(): note = imported('mine.note', 'features.functions')\n"
        "note('kept')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "log.txt").read_text() == "kept"


def test_a_deferred_module_is_imported_when_it_is_first_used(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("window = 'real'\nother = 2")
    monkeypatch.syspath_prepend(tmp_path)
    with deferring("slow_to_import", window="given"):
        import slow_to_import as stand_in
    assert (stand_in.window, "slow_to_import" in sys.modules) == ("given", False)
    assert (stand_in.other, sys.modules.pop("slow_to_import").window) == (2, "real")
