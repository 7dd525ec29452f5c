"""A kernel is checked on first use. These tests break one, as a faulty compiler might."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

from foxhunt_lit import DQN, Folds, Market, Synthetic, WalkForward
from foxhunt_lit.compute.kernels import verification
from foxhunt_lit.compute.kernels.verification import KernelCheck, Mismatch, find_faults
from foxhunt_lit.data.bars import History
from foxhunt_lit.market.protocol import Member
from foxhunt_lit.market.simulator import Simulator
from foxhunt_lit.models.account_check import account_checks
from foxhunt_lit.models.forecasters.kernel_checks import layer_checks
from foxhunt_lit.models.forecasters.layers import LSTM
from foxhunt_lit.models.forecasters.tft import VariableNetworks
from tests.gpu.kernels import DEVICE, ON_A_GPU, kernels_anywhere, noise  # noqa: F401
from tests.making import TINY, fit, ragged_panel, tiny_network, tiny_ppo

triton = pytest.importorskip("triton")
from foxhunt_lit.compute.kernels import account, dense, lstm, optimiser, ppo, rollout, variables  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
SHORT = {"rollout_steps": 2, "environments": 16, "steps_per_epoch": 32}
MODELS = {
    "ppo": lambda **more: tiny_ppo(batch_size=32, **SHORT, **more),
    "dqn": lambda **more: DQN(**TINY | SHORT | {"batch_size": 4, "update_every": 32, "replay_size": 64} | more),
    "kan": lambda **more: tiny_network("kan", steps_per_epoch=128, **more),
}


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(verification, "_answers", {})


def fitted(name, **settings):
    data = WalkForward(Synthetic(bars=400).load(), Folds(count=1, validation=12, test=12))
    return fit(MODELS[name](**settings), data, 1, accelerator=DEVICE.type)


def spoil(monkeypatch, module, name, after):
    """Has a kernel's launcher call `after` with its result and its arguments."""
    launch = getattr(module, name)

    def spoiled(*arguments):
        after(result := launch(*arguments), *arguments)
        return result

    monkeypatch.setattr(module, name, spoiled)


def zero_a_layer(_, gradient, *others):
    shape = others[-1]
    gradient.flat[..., shape.second : shape.last - shape.width] = 0


FAULTS = {
    "a layer's gradient is zero": ("ppo", ppo, "clipped_gradient", zero_a_layer, {"rollout", "update"}),
    "rewards are off": ("ppo", rollout, "roll_out", lambda steps, *_: steps.reward.mul_(1.001), {"rollout", "update"}),
    "errors are not passed back": (
        "dqn",
        dense,
        "backward",
        lambda _, inputs, errors, earlier, *others: earlier is not None and earlier.zero_(),
        {"update"},
    ),
    "momentum is lost": ("kan", optimiser, "step", lambda _, state, *others: state.momentum.zero_(), {"optimiser"}),
}


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_sound_kernels_pass_in_silence(name, capsys):
    assert "update" in fitted(name).kernels
    assert set(verification._answers.values()) == {""}
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_kernel_is_dropped_with_a_warning_and_the_others_are_kept(fault, monkeypatch, capsys):
    name, module, function, after, dropped = FAULTS[fault]
    spoil(monkeypatch, module, function, after)
    model, plain = fitted(name), fitted(name, kernels=False)
    assert set(model.kernels) == set(model.kernels_for_settings()[0]) - dropped
    assert "differs from the plain version's" in model.held_back_by
    assert f"Triton {triton.__version__}" in " ".join(capsys.readouterr().err.split())
    for curve in ("train/loss", "train/gradient_norm"):
        torch.testing.assert_close(model.history[-1].means[curve], plain.history[-1].means[curve], atol=0, rtol=0.02)


@pytest.mark.parametrize("name", ["lstm", "variables"])
def test_a_fused_layer_is_checked_forward_and_back(name, monkeypatch):
    if name == "lstm":
        layer, inputs = LSTM(8), (noise(0, 3, 2, 8), (noise(1, 1, 3, 8), noise(2, 1, 3, 8)))
        function = lstm._Recurrence
    else:
        layer, inputs = VariableNetworks(2, 8, 0.5), (noise(0, 5, 2), noise(1, 5, 2), slice(0, 2))
        function = variables._Mix
    layer.to(DEVICE).fused = True
    checks = layer_checks(layer, lambda: layer(*inputs), bf16=ON_A_GPU)
    assert find_faults(checks, DEVICE) == {}
    verification._answers.clear()
    spoil(monkeypatch, function, "backward", lambda gradients, *_: gradients[1].zero_())
    assert "differs" in find_faults(checks, DEVICE)[name]


def test_the_account_kernel_is_checked_too():
    data = WalkForward(
        History(tuple(ragged_panel(np.random.default_rng(7), 7, 200))), Folds(count=1, test=10, validation=30)
    )
    data.move_to(DEVICE)
    market = Simulator(data, Market(), [Member(0, 0, 0)])
    assert find_faults(account_checks(market, account.settle), DEVICE) == {}
    verification._answers.clear()
    assert "account" in find_faults(account_checks(market, lambda *given: 1.001 * account.settle(*given)), DEVICE)


def test_the_answer_is_remembered_for_its_shape_and_its_triton(monkeypatch, tmp_path):
    monkeypatch.setenv("FOXHUNT_CACHE", str(tmp_path))
    compare = Mock(side_effect=Mismatch("the gradient differs"))

    def checks_made_in_a_new_process(shape):
        verification._answers.clear()
        before = compare.call_count
        assert "the gradient differs" in find_faults([KernelCheck(("update",), shape, compare)], DEVICE)["update"]
        return compare.call_count - before

    assert [checks_made_in_a_new_process(shape) for shape in (32, 32, 64)] == [1, 0, 1]
    monkeypatch.setattr(verification, "_platform", lambda _: "Triton 99 on another GPU")
    assert checks_made_in_a_new_process(32) == 1


def test_a_kernel_that_cannot_be_built_is_dropped_but_tried_again_by_the_next_run(monkeypatch, tmp_path):
    monkeypatch.setenv("FOXHUNT_CACHE", str(tmp_path))
    compare = Mock(side_effect=[triton.OutOfResources(200, 100, "shared memory"), None])
    assert "shared memory" in find_faults([KernelCheck(("update",), 1, compare)], DEVICE)["update"]
    verification._answers.clear()
    assert find_faults([KernelCheck(("update",), 1, compare)], DEVICE) == {}
