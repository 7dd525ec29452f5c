"""`foxhunt ui`."""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from foxhunt_lit import terminal
from foxhunt_lit.errors import InputError


def command(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    uri: Annotated[str | None, typer.Option(help="The store. Default: MLFLOW_TRACKING_URI, else ./mlflow.db.")] = None,
) -> None:
    """Open the MLflow UI on this machine's runs."""
    from foxhunt_lit.settings import build
    from foxhunt_lit.tracking.address import Tracking, sqlite_file

    address = build(Tracking, {"uri": uri or None}, "tracking").address()
    if address.startswith(("http://", "https://")):
        terminal.say("mlflow", f"the runs are on a server, which has its own UI: {address}", terminal.out)
        return
    if (file := sqlite_file(address)) is not None and not file.exists():
        raise InputError(f"there is no {file}.\nRun this in the folder where you trained, or pass --uri.")
    terminal.say("mlflow", f"starting at http://127.0.0.1:{port}/{_runs_page(file)}", terminal.out)
    # With MLflow's defaults the UI takes half a minute and 3 GB to start. The address may hold a password,
    # so it stays off the command line.
    lean = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": address}
    arguments = [
        "ui",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
        "--uvicorn-opts=--log-level=warning",
    ]
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", *arguments], os.environ | lean)


def _runs_page(store: Path | None) -> str:
    """The latest run's table of runs. Left to itself, the UI opens on its pages for language models."""
    latest = None
    if store is not None:
        try:
            with closing(sqlite3.connect(store)) as database:
                latest = database.execute("SELECT experiment_id FROM runs ORDER BY start_time DESC LIMIT 1").fetchone()
        except sqlite3.Error as error:
            raise InputError(f"{store} is not an MLflow store: {error}.") from error
    return f"#/experiments{f'/{latest[0]}/runs' if latest else ''}?workflowType=machine_learning"
