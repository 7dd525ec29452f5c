"""`foxhunt ui`."""

import os
import sys
from typing import Annotated

import typer

from foxhunt_lit import terminal
from foxhunt_lit.errors import InputError


def command(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    uri: Annotated[str | None, typer.Option(help="The store. Default: MLFLOW_TRACKING_URI, else ./mlflow.db.")] = None,
) -> None:
    """Open the MLflow UI on this machine's runs."""
    from foxhunt_lit.tracking.address import Tracking, sqlite_file

    address = Tracking(uri=uri or None).address()
    if address.startswith(("http://", "https://")):
        terminal.say("mlflow", f"the runs are on a server, which has its own UI: {address}", terminal.out)
        return
    if (file := sqlite_file(address)) is not None and not file.exists():
        raise InputError(f"there is no {file}.\nRun this in the folder where you trained, or pass --uri.")
    terminal.say("mlflow", f"starting at http://127.0.0.1:{port}; Ctrl-C ends it", terminal.out)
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
