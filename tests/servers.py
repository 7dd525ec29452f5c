"""Real servers on loopback, which can go away and come back. Their settings are for tests only."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.making import free_port, listening, serving, wait_until

PASSWORD = "hunter2-in-the-url"


class Server(ExitStack):
    def __init__(self, address, port, start):
        super().__init__()
        self.address, self._port, self._start = address, port, start
        self.enter_context(start())

    @contextmanager
    def away(self):
        self.close()
        wait_until(lambda: not listening(self._port))
        try:
            yield
        finally:
            self.enter_context(self._start())


@contextmanager
def postgres_server():
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    # PostgreSQL refuses to run as root.
    owner = {"user": "postgres"} if os.geteuid() == 0 else {}

    @contextmanager
    def start():
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", folder]
        with serving(command, port, signal.SIGINT, cwd=folder, **owner):
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            wait_until(lambda: subprocess.run(ready, check=False).returncode == 0)
            yield

    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        Path(folder, "password").write_text(PASSWORD)
        create = [programs / "initdb", "data", "--username=quant", "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run(create, cwd=folder, check=True, **owner)
        with Server(f"postgresql://quant:{PASSWORD}@127.0.0.1:{port}/postgres", port, start) as server:
            yield server


def tracking_server(folder):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    lean = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    address = f"http://quant:{PASSWORD}@127.0.0.1:{port}"
    return Server(address, port, lambda: serving(command, port, signal.SIGKILL, cwd=folder, env=lean))
