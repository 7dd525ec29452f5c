import json
import os
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

from tests.making import SMALL, free_port, listening, tracked_runs, wait_until


def test_the_ui_serves_this_folders_runs(foxhunt):
    foxhunt("train", *SMALL)
    port = free_port()
    url = f"http://127.0.0.1:{port}/ajax-api/2.0/mlflow/runs/get?run_id={tracked_runs()[1][0].info.run_id}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [sys.executable, "-c", "from foxhunt_lit.cli import main; main()", "ui", "--port", str(port)]
    with subprocess.Popen(command, start_new_session=True) as server:
        try:
            wait_until(lambda: listening(port) or server.poll() is not None)
            assert json.load(direct.open(url, timeout=120))["run"]["info"]["run_name"] == "ppo synthetic-column"
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def test_the_ui_does_not_make_an_empty_store(foxhunt):
    Path("mlflow.db").unlink()
    status, _, err = foxhunt("ui")
    assert (status, "there is no" in err) == (2, True)
