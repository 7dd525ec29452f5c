"""Real servers on loopback, each in a temporary folder. Their settings trust everyone, and are for tests only."""

import getpass
import socket

import pytest

from tests.making import free_port, serving
from tests.servers import postgres_server, tracking_server


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server.address


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    with tracking_server(tmp_path_factory.mktemp("mlflow")) as server:
        yield server.address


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
