import warnings

import pynvml
import pytest
import torch

from foxhunt_lit import InputError
from foxhunt_lit.compute.device import choose_device
from tests.pretending import pretend_driver, pretend_torch


@pytest.fixture
def old_driver(monkeypatch):
    """A host with a card that the driver lists and torch cannot use."""

    def is_available():
        warnings.warn("The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    pretend_torch(monkeypatch, "cu130")
    pretend_driver(monkeypatch, "550.54.14", ("NVIDIA RTX A4000", (8, 6)))
    monkeypatch.setattr(torch.cuda, "is_available", is_available)


def test_a_gpu_that_cannot_be_used_is_an_error_that_says_why_and_what_to_do(old_driver, monkeypatch):
    with pytest.raises(InputError, match=r"needs driver 580 or later, and the host has 550.\n.*backend cu126"):
        choose_device("gpu")
    pretend_torch(monkeypatch, "cu126")
    with pytest.raises(InputError, match="driver on your system is too old"):
        choose_device("gpu")
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(InputError, match="built without CUDA"):
        choose_device("gpu")


def test_auto_warns_of_a_card_that_it_cannot_use(old_driver):
    device = choose_device("auto")
    assert device.accelerator == "cpu"
    assert "RTX A4000" in device.warnings[0]
    assert "needs driver 580" in device.warnings[0]
    assert not choose_device("cpu").warnings


def test_a_card_that_has_fallen_off_the_bus_is_named_as_the_cause(monkeypatch):
    def lost(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)

    pretend_driver(monkeypatch, "580.1", ("RTX A4000", (8, 6)))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", lost)
    monkeypatch.setattr("foxhunt_lit.compute.device.cuda_obstacle", lambda _: "CUDA failed")
    assert "GPU is lost" in choose_device("auto").warnings[0]
