"""The image's scripts, the workflows and the dashboard."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import torch
import yaml

from foxhunt_lit.tracking.address import Tracking
from foxhunt_lit.tracking.monitor import monitoring
from tests.making import MODELS, SMALL, TRAIN, free_port, read_study, serving, wait_until
from tests.pretending import http_server, pretend_driver

DEPLOY = Path(__file__).parents[2] / "deploy"
no_gpu = pytest.mark.skipif(torch.version.cuda is not None, reason="needs a torch without CUDA")


def run(*command, cwd=None, **variables):
    return subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, check=False)


def test_the_workflows_and_scripts_pass_their_linters(tmp_path):
    assert run("argo", "lint", "--offline", *DEPLOY.glob("argo/*.yaml")).returncode == 0
    assert run("shellcheck", *DEPLOY.rglob("*.sh"), DEPLOY.parent / ".ci/run").returncode == 0
    (tmp_path / "broken.yaml").write_text(
        (DEPLOY / "argo/sweep.yaml").read_text().replace("template: worker", "template: x")
    )
    assert run("argo", "lint", "--offline", tmp_path / "broken.yaml").returncode == 1


def test_the_workflow_tests_every_model():
    parameters = yaml.safe_load((DEPLOY / "argo/gpu-tests.yaml").read_text())["spec"]["arguments"]["parameters"]
    assert sorted(json.loads(parameters[-1]["value"])) == sorted([*MODELS, "doctor", "kernels"])


@no_gpu
def test_the_image_asks_for_its_build_of_torch_and_fails_on_another(tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nif [ "$1" = -m ]; then echo "$@"; else exec {sys.executable} "$@"; fi\n')
    python.chmod(0o755)
    for cuda, build in (("12", "cu126"), ("13", "cu130")):
        assert f"--torch-backend {build}" in run(DEPLOY / "install-torch.sh", python, cuda).stdout
        done = run(DEPLOY / "install.sh", python, cuda)
        assert (done.returncode, f"--torch-backend {build}" in done.stdout) == (1, True)
    assert run(DEPLOY / "install-torch.sh", python, "11").returncode == 2


@no_gpu
def test_the_suite_fails_if_no_test_ran_and_the_report_names_each_part(tmp_path):
    done = run(DEPLOY / "argo/test.sh", "ppo", REPORTS=str(tmp_path))
    assert (done.returncode, "no test ran" in done.stdout) == (1, True)
    (tmp_path / "dqn.status").write_text("0\n")
    posted = []
    with http_server(lambda *request: (200, posted.append(request[-1]))) as webhook:
        variables = {"PARTS": '["ppo", "dqn", "tft"]', "HEADLINE": "nightly: Failed", "WEBHOOK": webhook}
        assert run("python", DEPLOY / "argo/report.py", REPORTS=str(tmp_path), **variables).returncode == 0
    lines = ["nightly: Failed", f"ppo: FAILED, see {tmp_path}/ppo.log", "dqn: passed", "tft: DID NOT FINISH"]
    assert posted == [{"text": "\n".join(lines)}]


def test_two_of_the_workflows_workers_share_a_study(tmp_path, empty_store):
    (tmp_path / "mlflow.db").write_bytes(empty_store)
    arguments = " ".join([*SMALL, "model.lr=interval(0.001,0.01)", "study.trials=6"])
    variables = os.environ | {"STUDY": "es", "STUDY_STORAGE": "sqlite:///shared.db", "ARGUMENTS": arguments}
    workers = [subprocess.Popen(DEPLOY / "argo/worker.sh", cwd=tmp_path, env=variables) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    study = read_study(tmp_path / "studies/es")
    assert (len(study["trials"]), study["holdout_openings"]) == (6, 1)


def test_prometheus_scrapes_a_run_and_has_every_series_of_the_dashboard(tmp_path, monkeypatch, empty_store):
    (tmp_path / "mlflow.db").write_bytes(empty_store)
    port, training, beside = free_port(), free_port(), free_port()
    targets = [
        {"job_name": "foxhunt", "static_configs": [{"targets": [f"127.0.0.1:{each}" for each in (training, beside)]}]}
    ]
    (tmp_path / "prometheus.yml").write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": targets})
    )

    def values(expression):
        answer = requests.get(f"http://127.0.0.1:{port}/api/v1/query", {"query": expression}, timeout=10)
        return [float(each["value"][1]) for each in answer.json()["data"]["result"]] if answer.ok else []

    pretend_driver(monkeypatch, "550.54.14", ("NVIDIA RTX A4000", (8, 6)))
    monkeypatch.setattr("pynvml.nvmlDeviceGetPowerUsage", lambda _: 120_000)
    train = [*TRAIN, *SMALL, "trainer.max_epochs=1000000", f"tracking.prometheus={training}"]
    with (
        serving(["prometheus", f"--web.listen-address=127.0.0.1:{port}"], port, cwd=tmp_path),
        serving(train, training, cwd=tmp_path),
        monitoring(Tracking(prometheus=beside)) as monitor,
    ):
        monitor.progress["trials"] = {"complete": 1}
        wait_until(lambda: values('foxhunt_epochs{kind="done"} > 1') and values("foxhunt_gpu_power_watts"))
        assert values('foxhunt_epochs{kind="planned"}') == [1e6]
        assert values("foxhunt_gpu_power_watts")[-1] == 120
        for panel in json.loads((DEPLOY / "grafana.json").read_text())["panels"]:
            assert values(panel["targets"][0]["expr"]), panel["title"]
