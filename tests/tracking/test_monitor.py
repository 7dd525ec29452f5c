import socket

import psutil

from foxhunt_lit.tracking.address import Tracking
from foxhunt_lit.tracking.monitor import monitoring, outbox_with_gauges
from foxhunt_lit.tracking.store import Store
from tests.making import SMALL, free_port
from tests.pretending import pretend_driver


def test_the_gauges_that_a_card_has_go_to_mlflow(foxhunt, monkeypatch):
    pretend_driver(monkeypatch, "550.54.14", ("NVIDIA RTX A4000", (8, 6)))
    run = Store(Tracking()).start("run", {}, {})
    with outbox_with_gauges(run, on_a_card=True):
        pass
    gauges = {"utilisation_percent": 87, "memory_used_bytes": 2**30, "temperature_celsius": 61}
    assert run.client.get_run(run.id).data.metrics == {f"system/gpu_0_{name}": each for name, each in gauges.items()}


def test_prometheus_is_served_on_loopback_and_a_taken_port_is_refused(foxhunt):
    with monitoring(Tracking(prometheus=(port := free_port()))):
        assert {each.laddr.ip for each in psutil.Process().net_connections() if each.laddr.port == port} == {
            "127.0.0.1"
        }
    with socket.create_server(("127.0.0.1", port)):
        status, _, error = foxhunt("train", *SMALL, f"tracking.prometheus={port}")
    assert (status, "another port" in error) == (2, True)
