import warnings

import pytest
import torch

from foxhunt_lit import InputError
from foxhunt_lit.compute.device import choose_device


@pytest.fixture
def old_driver(monkeypatch, tmp_path):
    """A host with a card that the driver lists and torch cannot use."""

    def is_available():
        warnings.warn("The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho RTX A4000\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


def test_a_gpu_that_cannot_be_used_is_an_error_that_says_why(old_driver, monkeypatch):
    with pytest.raises(InputError, match="driver on your system is too old"):
        choose_device("gpu")
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(InputError, match="built without CUDA"):
        choose_device("gpu")


def test_auto_warns_of_a_card_that_it_cannot_use(old_driver):
    device = choose_device("auto")
    assert device.accelerator == "cpu"
    assert "RTX A4000" in device.warnings[0]
    assert "too old" in device.warnings[0]
    assert not choose_device("cpu").warnings
