import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from tests.making import SMALL, tracked_runs


def test_the_ui_serves_this_folders_runs(foxhunt):
    foxhunt("train", *SMALL)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}/ajax-api/2.0/mlflow/runs/get?run_id={tracked_runs()[1][0].info.run_id}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [sys.executable, "-c", "from foxhunt_lit.cli import main; main()", "ui", "--port", str(port)]
    with subprocess.Popen(command, start_new_session=True) as server:
        try:
            for _ in range(240):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0 or server.poll() is not None:
                        break
                time.sleep(0.5)
            assert json.load(direct.open(url, timeout=120))["run"]["info"]["run_name"] == "ppo synthetic-column"
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def test_the_ui_does_not_make_an_empty_store(foxhunt):
    Path("mlflow.db").unlink()
    status, _, err = foxhunt("ui")
    assert (status, "there is no" in err) == (2, True)
