"""Real servers on loopback, each in a temporary folder. Their settings trust everyone, and are for tests only."""

import getpass
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.making import free_port, listening, wait_until

PASSWORD = "hunter2-in-the-url"


@contextmanager
def serving(command, port, stop=signal.SIGTERM, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as server:
        try:
            wait_until(lambda: listening(port) or server.poll() is not None)
            assert server.poll() is None
            yield
        finally:
            os.killpg(server.pid, stop)


@pytest.fixture(scope="session")
def postgres():
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    # PostgreSQL refuses to run as root.
    owner = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        Path(folder, "password").write_text(PASSWORD)
        create = [programs / "initdb", "data", "--username=quant", "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run(create, cwd=folder, check=True, **owner)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", folder]
        with serving(command, port, signal.SIGINT, cwd=folder, **owner):
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            wait_until(lambda: subprocess.run(ready, check=False).returncode == 0)
            yield f"postgresql://quant:{PASSWORD}@127.0.0.1:{port}/postgres"


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    lean = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with serving(command, port, signal.SIGKILL, cwd=tmp_path_factory.mktemp("mlflow"), env=lean):
        yield f"http://quant:{PASSWORD}@127.0.0.1:{port}"


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    """One node with two CPUs. Gives the file in which Slurm records finished jobs."""
    folder, user, host = tmp_path_factory.mktemp("slurm"), getpass.getuser(), socket.gethostname().partition(".")[0]
    controller, node = free_port(), free_port()
    (folder / "slurm.conf").write_text(
        f"""ClusterName=test
        SlurmctldHost={host}(127.0.0.1)
        SlurmctldPort={controller}
        SlurmdPort={node}
        SlurmUser={user}
        SlurmdUser={user}
        AuthType=auth/none
        CredType=cred/none
        ProctrackType=proctrack/pgid
        TaskPlugin=task/none
        MpiDefault=none
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SlurmdParameters=config_overrides
        StateSaveLocation={folder}
        SlurmdSpoolDir={folder}/spool
        SlurmctldPidFile={folder}/controller.pid
        SlurmdPidFile={folder}/node.pid
        JobCompType=jobcomp/filetxt
        JobCompLoc={folder}/jobs.txt
        NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
        PartitionName=test Nodes=node Default=YES State=UP
        """
    )
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    with serving(["/usr/sbin/slurmctld", "-D"], controller), serving(["/usr/sbin/slurmd", "-D", "-N", "node"], node):
        yield folder / "jobs.txt"
