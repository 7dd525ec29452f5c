import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pynvml
import pytest
import torch

from foxhunt_lit.compute import installation
from foxhunt_lit.compute.builds import Card
from tests.pretending import pretend_driver, pretend_torch

# A build, a driver and a card; then what is wrong, and what mends it.
CASES = [
    ("cu126", "550.54.14", "RTX A4000", None, None),
    ("cu126", "525", "NVIDIA GeForce RTX 3050 Laptop GPU", None, None),
    ("cu126", "550", "RTX 4090", None, None),
    ("cu126", "580", "Tesla V100-SXM2-16GB", None, None),
    ("cu128", "550", "H100", None, None),
    ("cu128", "570", "RTX 5090", None, None),
    ("cu130", "580", "B200", None, None),
    ("cu130", "580", "Tesla T4", None, None),
    ("cu130", "595", "GB10", None, None),
    ("cu126+ptx", "570", "RTX 5090", None, None),
    ("cu126+ptx", "550", "RTX 5090", "no kernels", "update the driver to 580"),
    ("cu126", "550", "RTX 5090", "no kernels", "update the driver to 580 or later, then"),
    ("cu130", "550", "RTX A4000", "needs driver 580", "--torch-backend cu126"),
    ("cu130", "575.51.03", "L40S", "needs driver 580", "--torch-backend cu126"),
    ("cu130", "580", "V100", "no kernels", "--torch-backend cu126"),
    ("cu130", "580", "GTX 1080 Ti", "no kernels", "--torch-backend cu126"),
    ("cu130", "570", "RTX 5090", "needs driver 580", "update the driver to 580"),
    ("cu126", "580", "RTX PRO 6000 Blackwell", "no kernels", "--torch-backend cu130"),
    ("cu126", "580", "10.0", "no kernels", "--torch-backend cu130"),
    ("cu121", "470", "A100", "needs driver 525", "update the driver to 525"),
    ("cu126", "550", "Tesla K80", "no kernels", "use a card of compute capability 5.0"),
    ("cpu", "550", "RTX A4000", "without CUDA", "--torch-backend cu126"),
    ("cpu", "580", "H200", "without CUDA", "--torch-backend cu130"),
]


def doctor(foxhunt, *options):
    status, out, _ = foxhunt("doctor", "--json", *options)
    report = json.loads(out)
    assert status == (0 if report["ok"] else 1)
    return report


@pytest.mark.parametrize(("build", "driver", "gpu", "cause", "fix"), CASES)
def test_a_described_host_is_judged(foxhunt, monkeypatch, build, driver, gpu, cause, fix):
    pretend_torch(monkeypatch, build)
    report = doctor(foxhunt, "--driver", driver, "--gpu", gpu)
    assert report["ok"] == (cause is None)
    assert [(cause in each["cause"], fix in each["fix"]) for each in report["faults"]] == [(True, True)] * bool(cause)


@pytest.mark.parametrize(
    ("capability", "names"),
    [
        ((7, 5), "Quadro RTX 5000, GeForce GTX 1650, RTX 2080 Ti, NVIDIA T1000"),
        ((8, 0), "NVIDIA A100-SXM4-80GB, A30"),
        ((8, 6), "NVIDIA RTX A1000, RTX A6000, NVIDIA A40, A10G, rtx3090, RTX 2050"),
        ((8, 9), "NVIDIA RTX 5000 Ada Generation, RTX 2000 Ada, NVIDIA L4, RTX 4060 Laptop GPU"),
        ((9, 0), "NVIDIA H100 80GB HBM3, GH200"),
        ((12, 0), "NVIDIA RTX PRO 4500 Blackwell, GeForce RTX 5070 Ti"),
    ],
)
def test_cards_with_like_names_are_told_apart(capability, names):
    assert {Card.called(name).capability for name in names.split(", ")} == {capability}


@pytest.mark.parametrize("options", [("--gpu", "MI300X"), ("--driver", "12.4"), ("--driver", "new")])
def test_an_unknown_host_is_not_guessed_at(foxhunt, options):
    assert foxhunt("doctor", *options)[0] == 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a host with no GPU")
def test_no_gpu_is_fine_unless_one_is_required_or_is_there_unused(foxhunt, monkeypatch):
    pretend_torch(monkeypatch, "cpu")
    assert doctor(foxhunt)["checks"] == {"matrix product on cpu": True, "backward pass on cpu": True}
    assert "no card" in doctor(foxhunt, "--require-gpu")["faults"][0]["cause"]
    pretend_driver(monkeypatch, "550.54.14", ("NVIDIA RTX A4000", (8, 6)))
    status, out, _ = foxhunt("doctor")
    assert (status, "RTX A4000, 4 GiB" in out, "--torch-backend cu126" in out) == (1, True, True)

    def mismatch():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    monkeypatch.setattr(pynvml, "nvmlInit", mismatch)
    assert "restart" in doctor(foxhunt)["faults"][0]["fix"]


def test_a_wrong_product_is_a_fault(foxhunt, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: a.mm(b) * (2 if a.dtype == torch.float32 else 1))
    assert "matrix product" in doctor(foxhunt)["faults"][0]["cause"]


def test_two_cuda_runtimes_are_found_whether_loaded_or_installed(foxhunt, monkeypatch, tmp_path):
    loaded_libraries = installation.loaded_libraries
    pretend_torch(monkeypatch, "cu130")
    packages = {"nvidia-cuda-runtime": "13.0.96", "nvidia-cudnn-cu13": "9.19", "nvidia-ml-py": "12.5"}
    monkeypatch.setattr(
        installation, "distributions", lambda: [SimpleNamespace(name=a, version=b) for a, b in packages.items()]
    )
    monkeypatch.setattr(installation, "loaded_libraries", loaded_libraries)
    monkeypatch.setattr(installation, "MAPS", maps := tmp_path / "maps")
    maps.write_text("7f00-7f10 r-xp 0 08:01 1 /site/libcudart.so.13\n7f20-7f30 r-xp 0 08:01 2 /site/libcufft.so.12\n")
    assert doctor(foxhunt, "--driver", "580")["ok"]

    maps.write_text(maps.read_text() + "7f40-7f50 r-xp 0 08:01 3 /usr/local/cuda/lib64/libcudart.so.12.4.127\n")
    (fault,) = doctor(foxhunt, "--driver", "580")["faults"]
    assert ("lib64/libcudart.so.12" in fault["cause"], "LD_LIBRARY_PATH" in fault["fix"]) == (True, True)
    maps.write_text("")
    packages |= {"nvidia_cudnn_cu12": "9.1", "cupy-cuda12x": "14"}
    (fault,) = doctor(foxhunt, "--driver", "580")["faults"]
    assert "uninstall --yes cupy-cuda12x nvidia-cudnn-cu12 &&" in fault["fix"]


@pytest.mark.parametrize(
    ("listed", "build"),
    [("550.54.14, 8.6", "cu126"), ("580.65, 9.0\n580.65, 7.0", "cu126"), ("580.65, 12.0", ""), ("No devices", "")],
)
def test_set_up_picks_a_build_with_no_package_installed(tmp_path, listed, build):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listed}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    command = [sys.executable, "-S", "-m", "foxhunt_lit.compute.builds"]
    environment = os.environ | {"PATH": str(tmp_path), "PYTHONPATH": installation.__file__.rsplit("/", 3)[0]}
    assert subprocess.check_output(command, env=environment, text=True).strip() == build
